"""feedcheck report"""

import argparse

import feedcheck
from feedcheck.base.errors import InputError
from feedcheck.base.units import printable
from feedcheck.cli.common import Commands, add_command, print_json, show

_EXAMPLES = {
    "Write a run's page to another file": "feedcheck report my-run --out page.html",
    "Are these still the results that were signed?": "feedcheck report row7 --verify",
}


def add(commands: Commands) -> None:
    parser = add_command(commands, "report", "write a run's HTML page again", _report, _EXAMPLES)
    parser.add_argument("run", metavar="RUN", help="the folder of a run, or of an acceptance test")
    parser.add_argument("--verify", action="store_true", help="write nothing, and check an acceptance test's digest")
    parser.add_argument("--out", metavar="FILE", help="the page, which may replace only feedcheck's (default: in RUN)")


def _report(arguments: argparse.Namespace) -> int:
    if arguments.verify:
        return _verify(arguments)
    page = str(feedcheck.load(arguments.run).report(arguments.out))
    if arguments.json:
        print_json({"report": page})
    else:
        print(printable(page))
    return 0


def _verify(arguments: argparse.Namespace) -> int:
    if arguments.out:
        raise InputError("--verify writes no page. Drop --out.")
    if (stored := feedcheck.load(arguments.run)).kind != "acceptance":
        raise InputError(f"{arguments.run}: only an acceptance test has a digest. Name the folder with its sign-off.")
    show(verification := stored.verify(), arguments.json)
    return {True: 0, False: 1, None: 3}[verification.unchanged]
