"""feedcheck size"""

import argparse

import feedcheck
from feedcheck.cli.common import Commands, add_command, add_options, options_in, show
from feedcheck.sizing.settings import SizeSettings


def add(commands: Commands) -> None:
    add_options(add_command(commands, "size", "work out how many servers an array feeds", _size), SizeSettings)


def _size(arguments: argparse.Namespace) -> int:
    show(feedcheck.size(**options_in(arguments, SizeSettings)), arguments.json)
    return 0
