"""feedcheck run"""

import argparse

import feedcheck
from feedcheck.cli.common import Commands, add_command, add_options, measure_and_show, options_in
from feedcheck.experiments.training.settings import RunSettings

_GROUPS = {
    "common options": "gpus gpu_model workload duration array_cache hosts out",
    "the GPUs": "device gpu_rate precision batch_size pass_level gpus_per_server catalog",
    "the reader": "reader threads decode distort epochs",
    "the data": "format access sample_size sample_files sequence_length clip_seconds",
    "checkpoints": "checkpoint checkpoint_every checkpoint_dir async_checkpoint checkpoint_elsewhere",
    "many servers": "servers server storage mpi",
    "NFS and ONTAP": "mirrors ontap volume ontap_ca",
}
_EXAMPLES = {
    "Can this storage feed 8 H100?": "feedcheck run /mnt/data --gpus 8 --gpu-model h100",
    "How many GPUs does it feed?": "feedcheck run /mnt/data --gpus max",
    "Replay a recorded job on 16 servers": "feedcheck run /mnt/data --workload job.toml --gpus 8 --hosts 'dgx[01-16]'",
    "What do checkpoints cost?": (
        "feedcheck run /mnt/data --checkpoint 105GB --checkpoint-every 5min --checkpoint-dir /mnt/scratch"
    ),
}


def add(commands: Commands) -> None:
    parser = add_command(commands, "run", "measure whether storage keeps GPUs busy", _run, _EXAMPLES)
    parser.usage = "%(prog)s [DATA...] [options]"
    parser.add_argument(
        "data",
        nargs="*",
        metavar="DATA",
        help="folders, files, patterns, list files or URLs (default: a small dataset on the local disk)",
    )
    add_options(parser, RunSettings, _GROUPS)


def _run(arguments: argparse.Namespace) -> int:
    measure_and_show(
        lambda: feedcheck.run(arguments.data or None, **options_in(arguments, RunSettings)), arguments.json
    )
    return 0
