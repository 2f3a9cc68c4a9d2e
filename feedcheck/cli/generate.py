"""feedcheck generate"""

import argparse
import shlex

import feedcheck
from feedcheck.base.units import format_bytes, plural, printable
from feedcheck.cli.common import Commands, add_command, add_options, options_in, print_json
from feedcheck.datasets.formats import format_named
from feedcheck.datasets.settings import GenerateSettings

_EXAMPLES = {
    "Write as much data as ImageNet has": "feedcheck generate /mnt/data/fake --size 143GB",
    "Write data like a recorded job's": "feedcheck generate /mnt/data/fake --workload job.toml --size 1TB",
}


def add(commands: Commands) -> None:
    parser = add_command(
        commands, "generate", "write a dataset like ImageNet, or like a recorded job's", _generate, _EXAMPLES
    )
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder, or one to resume")
    add_options(parser, GenerateSettings)


def _generate(arguments: argparse.Namespace) -> int:
    try:
        made = feedcheck.generate(arguments.folder, **options_in(arguments, GenerateSettings))
    except KeyboardInterrupt:
        raise KeyboardInterrupt("run the same command again to resume") from None
    if arguments.json:
        print_json(made)
    else:
        contents = f"{plural(made['samples'], 'sample')} in {plural(made['files'], 'file')}"
        print(printable(f"{made['path']} holds {contents} ({made['format']}, {format_bytes(made['bytes'])})."))
        for note in made["notes"]:
            print(note)
        workload = arguments.workload or ("llama3-8b" if format_named(made["format"]).holds_tokens else None)
        options = ["--workload", workload] if workload else []
        print(printable(f"Next: {shlex.join(['feedcheck', 'run', made['path'], *options])}"))
    return 0
