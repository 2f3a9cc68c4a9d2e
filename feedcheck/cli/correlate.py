"""feedcheck correlate"""

import argparse

import feedcheck
from feedcheck.cli.common import Commands, add_command, add_options, measure_and_show, options_in
from feedcheck.experiments.logs.settings import LogSettings

_GROUPS = {
    "common options": "gpu_log read_log prometheus host start end mount gpus out",
    "the GPUs' log": "gpu_columns gpu_count gpu_start gpu_interval gpu_zone",
    "the log of reads": "read_columns read_unit decimal_mark read_start read_interval read_zone",
    "Prometheus": "gpu_query read_query",
    "what the storage can give": "supply supply_from",
}
_EXAMPLES = {
    "From the logs of nvidia-smi and nfsiostat": "feedcheck correlate --gpu-log gpus.csv --read-log nfsiostat.txt",
    "From Prometheus": (
        "feedcheck correlate --prometheus http://prom:9090 --host dgx01 --start 2026-03-02T08:00 --end 2026-03-02T12:00"
    ),
}


def add(commands: Commands) -> None:
    parser = add_command(
        commands, "correlate", "set a past job's GPU utilization against its reads, from logs", _correlate, _EXAMPLES
    )
    parser.usage = (
        "%(prog)s (--gpu-log FILE --read-log FILE | --prometheus URL --host NAME --start T --end T) [options]"
    )
    add_options(parser, LogSettings, _GROUPS)


def _correlate(arguments: argparse.Namespace) -> int:
    measure_and_show(lambda: feedcheck.correlate(**options_in(arguments, LogSettings)), arguments.json)
    return 0
