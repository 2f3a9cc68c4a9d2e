"""feedcheck plan"""

import argparse

import feedcheck
from feedcheck.cli.common import Commands, add_command, show, show_with_page

_EXAMPLES = {
    "Write the page, the workbook and the CSV files": "feedcheck plan site.toml --out proposal",
    "Set two arrays side by side": "feedcheck plan site.toml --storage a90,a1k",
}


def add(commands: Commands) -> None:
    parser = add_command(commands, "plan", "turn a site file into racks and cables", _plan, _EXAMPLES)
    parser.add_argument("site", metavar="SITE.toml", help="the servers, the array, the workload and the racks' limits")
    parser.add_argument(
        "--out", metavar="DIR", help="a new or empty folder for the page, the workbook and the CSV files"
    )
    parser.add_argument(
        "--storage", metavar="NAME", help="an array in place of the site's, or several side by side like a90,a1k"
    )
    parser.add_argument("--catalog", metavar="FILE", help="your own catalog file, in place of the site's")


def _plan(arguments: argparse.Namespace) -> int:
    out, changes = arguments.out, {key: x for key in ("storage", "catalog") if (x := getattr(arguments, key))}
    plan = feedcheck.plan(arguments.site, **changes)
    if out:
        show_with_page(plan, arguments.json, lambda: plan.save(out) / "plan.html")
    else:
        show(plan, arguments.json, "For the page and the exports, add --out DIR.")
    return 0
