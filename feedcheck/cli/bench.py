"""feedcheck bench"""

import argparse

import feedcheck
from feedcheck.cli.common import Commands, add_command, add_options, measure_and_show, options_in
from feedcheck.experiments.bench.settings import BenchSettings

_GROUPS = {
    "common options": "test duration size array_cache hosts out",
    "the requests": "threads queue_depth block_size rate engine",
    "checkpoints and models": "checkpoint model repeats",
    "the KV cache": "trace kv_size kv_layout kv_bits kv_gpus gpu_model prefill_rate",
    "many servers": "each servers server storage workload catalog mpi",
}
_EXAMPLES = {
    "Measure writes, reads, random reads and metadata": "feedcheck bench /mnt/scratch",
    "Measure the latency at a steady load": "feedcheck bench /mnt/scratch --test random-read --rate 5000iops",
    "See whether KV-cache offload pays": "feedcheck bench /mnt/scratch --test kv-cache --model llama3-70b",
    "Time a checkpoint of 16 servers": "feedcheck bench /mnt/scratch --checkpoint llama3-70b --hosts 'dgx[01-16]'",
}


def add(commands: Commands) -> None:
    parser = add_command(
        commands, "bench", "measure writes, reads, metadata, checkpoints, model loads and a KV cache", _bench, _EXAMPLES
    )
    parser.usage = "%(prog)s [DIR] [options]"
    parser.add_argument(
        "folder", nargs="?", metavar="DIR", help="a folder or an s3:// prefix to test, which is left as it was"
    )
    add_options(parser, BenchSettings, _GROUPS)


def _bench(arguments: argparse.Namespace) -> int:
    measure_and_show(lambda: feedcheck.bench(arguments.folder, **options_in(arguments, BenchSettings)), arguments.json)
    return 0
