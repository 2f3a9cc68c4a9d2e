"""feedcheck size"""

import argparse

import feedcheck
from feedcheck.cli.common import Commands, add_command, add_options, options_in, show, show_with_page
from feedcheck.sizing.settings import SizeSettings

_GROUPS = {
    "common options": "server servers storage workload",
    "the demand": "demand_from demand server_rate precision sample_size format cache_share readahead rsize",
    "the supply": "supply_from supply reserve tier survive switch switch_links",
    "capacity": "dataset_size data_growth years",
    "checkpoints": (
        "checkpoint checkpoint_every checkpoint_time max_time_lost restore_time async_checkpoint "
        "stagger_checkpoints checkpoints_kept job"
    ),
    "serving": "model requests_per_s tokens_per_s trace hit_rate kv_size kv_bits prefill_rate start_time",
}
_EXAMPLES = {
    "How many of these servers does one array feed?": "feedcheck size --server dgx-h100 --storage a90",
    "How many arrays do 64 servers need?": "feedcheck size --server dgx-h100 --servers 64 --storage a90,a1k",
    "And for inference?": "feedcheck size --server dgx-h100:8 --storage a90 --model llama3-70b --tokens-per-s 150000",
    "Size from measured figures": "feedcheck size --demand-from my-watch --supply-from my-bench --servers 32",
}


def add(commands: Commands) -> None:
    parser = add_command(commands, "size", "work out how many servers an array feeds", _size, _EXAMPLES)
    parser.usage = "%(prog)s [options]"
    others = add_options(parser, SizeSettings, _GROUPS)
    others.add_argument("--out", metavar="FILE", help="also write a page, with a plot if several arrays are named")


def _size(arguments: argparse.Namespace) -> int:
    sizing = feedcheck.size(**options_in(arguments, SizeSettings))
    if arguments.out:
        show_with_page(sizing, arguments.json, lambda: sizing.report(arguments.out))
    else:
        hints = ["For a page with a plot, add --out FILE."] if sizing.alternatives else []
        show(sizing, arguments.json, *hints)
    return 0
