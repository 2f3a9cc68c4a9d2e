"""The options of `run`, which are also keys of a spec."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from feedcheck.base.host_names import hosts_option
from feedcheck.base.options import always, choice, option, switch, text, whole, within
from feedcheck.base.parsers import (
    MAX_THREADS,
    OwnCatalog,
    array_cache_option,
    catalog_option,
    metrics_option,
    mpi_option,
    out_option,
    parse_batch_size,
    parse_gpu_rate,
    parse_pass_level,
    parse_path,
    parse_precision,
    parse_span,
    parse_threads,
    parse_written_bytes,
    timeout_option,
)
from feedcheck.datasets.formats import format_option
from feedcheck.datasets.model import ACCESSES, Access
from feedcheck.datasets.settings import (
    clip_seconds_option,
    sample_files_option,
    sample_size_option,
    sequence_length_option,
)
from feedcheck.experiments.server_options import server_option, servers_option, storage_option
from feedcheck.readers import READERS, reader_named

MAX_GPUS, MAX_TOTAL_THREADS = 512, 8192
#: 1,024 and 16,384 may each be one number. From 32,128 upwards, such a pair is far likelier to be two counts.
_THOUSANDS = re.compile(r"\d[,.;\s]0\d\d|^([12]?\d|3[01])[,\s]\d{3}$")


def _parse_gpus(value: object) -> tuple[int, ...] | Literal["max"]:
    if isinstance(value, str):
        if value.strip().lower() == "max":
            return "max"
        if _THOUSANDS.search(value.strip()):
            raise ValueError(
                f'looks like thousands. Give counts from 1 to {MAX_GPUS} for each server, like 1,2,4,8 or "1, 128"'
            )
        value = re.split(r"[,;\s]+", value.strip(" ,[]"))
    try:
        counts = {whole(count) for count in (value if isinstance(value, Iterable) else [value])}
    except ValueError:
        raise ValueError("is not understood. Give one count, a list like 1,2,4,8, or max") from None
    if not counts or min(counts) < 1 or max(counts) > MAX_GPUS:
        raise ValueError(f"is out of range. Give counts from 1 to {MAX_GPUS}")
    return tuple(sorted(counts))


def _parse_reader(value: object) -> str:
    path, colon, function = text(value).rpartition(":")
    if colon:
        return f"{parse_path(path)}:{function}"
    if function.endswith(".py"):
        raise ValueError(f"names no function. Write it like {function}:my_function")
    return str(choice(*READERS)(value))


def parse_ontap_url(value: object) -> str:
    if "@" in text(value):
        raise ValueError("holds a login. Set ONTAP_USERNAME and ONTAP_PASSWORD in the environment instead")
    try:
        url = urlsplit(text(value) if "://" in text(value) else f"https://{text(value)}")
        if url.scheme == "https" and url.hostname and url.port != 0 and re.fullmatch(r"[\w.:\[\]-]+", url.netloc):
            return f"https://{url.netloc}"
    except ValueError:
        pass
    raise ValueError("is not an address with TLS. Write it like https://cluster1.example.com")


@dataclass(frozen=True)
class RunSettings:
    workload: str = option(
        "resnet50",
        parse_path,
        "a name that feedcheck catalog lists, or a TOML file such as a recorded job (default: resnet50)",
        "NAME",
        lambda name: name.lower().endswith(".toml"),
    )
    gpus: tuple[int, ...] | Literal["max"] | None = option(
        None,
        _parse_gpus,
        f"each server's GPU counts to try, up to {MAX_GPUS}, or max to find the most that stay fed "
        "(default: 1,2,4,8; with cuda, as many of those as the host has; with cpu, 1)",
        "N,N",
    )
    gpus_per_server: int = option(
        8, within(whole, 1, MAX_GPUS), "so that the answer can count servers (default: 8)", "N"
    )
    device: str = option(
        "auto",
        choice("auto", "cuda", "cpu", "emulated"),
        "cuda, cpu (a real model on the CPU), emulated or auto. The default, auto, takes cuda if a trial step runs "
        "there, but emulates if you give a GPU model, a rate, --gpus max or no DATA",
        "NAME",
    )
    gpu_model: str | None = option(
        None,
        text,
        "the GPU to emulate, such as a100 or b200: see feedcheck catalog "
        "(default: the workload's if it names one, or else the fastest that the tested hosts have, or else h100)",
        "NAME",
    )
    precision: str = option("mixed", parse_precision, "mixed or fp32 (default: mixed)", "NAME")
    gpu_rate: float | None = option(
        None, parse_gpu_rate, "samples/s of one emulated GPU, in place of the catalog's", "RATE"
    )
    catalog: OwnCatalog | None = catalog_option()
    reader: str | None = option(
        None,
        _parse_reader,
        f"{', '.join(READERS)} or FILE.py:FUNCTION "
        "(default: native for emulated steps, or else the first of dali, torch and tfdata that is installed)",
        "NAME",
        lambda name: reader_named(name).own,
    )
    decode: str = option(
        "auto",
        choice("auto", "none", "cpu", "gpu"),
        "where images are decoded: none, cpu, gpu (DALI on cuda) or auto "
        "(default: none for emulated steps, or else gpu if it can, or else cpu)",
        "WHERE",
    )
    distort: bool | None = option(None, switch, "random crop, flip and colour (default: on when decoding)")
    threads: int | None = option(
        None,
        parse_threads,
        f"reader threads per GPU, or processes for torch: up to {MAX_THREADS}, and {MAX_TOTAL_THREADS:,} in all "
        "(default: the workload's)",
        "N",
    )
    batch_size: int | None = option(
        None,
        parse_batch_size,
        "samples per GPU in one step, which must take from 0.5 ms to 60 s "
        "(default: the workload's, or more on a large real GPU)",
        "N",
    )
    duration: float | None = option(
        None,
        parse_span,
        "how long each GPU count is measured, like 30 or 2h, up to 7 days. The last step is always finished "
        "(default: until steady; with checkpoints, two of their periods and at least 10 s)",
        "S",
    )
    epochs: int | None = option(
        None,
        within(whole, 1, 1000),
        "read so many whole passes, in place of --duration. Only the first is kept cold",
        "N",
    )
    format: str | None = format_option()
    access: Access | None = option(
        None, choice(*ACCESSES), "stream, random or mmap (default: what the format's usual loader does)", "HOW"
    )
    sample_size: int | None = sample_size_option()
    sample_files: int | None = sample_files_option()
    sequence_length: int | None = sequence_length_option()
    clip_seconds: float | None = clip_seconds_option()
    pass_level: float | None = option(
        None, parse_pass_level, "the utilization that counts as fed (default: the workload's)", "SHARE"
    )
    checkpoint: int | None = option(
        None,
        parse_written_bytes,
        "write a checkpoint of this size from each server. It needs the next two options",
        "SIZE",
    )
    checkpoint_every: float | None = option(None, parse_span, "the time from one checkpoint to the next", "S")
    checkpoint_dir: str | None = option(
        None,
        parse_path,
        "a folder for the checkpoints, which is left as it was. A recorded job needs only this",
        "DIR",
        always,
    )
    checkpoint_elsewhere: bool = option(
        False, switch, "the checkpoints are meant to go to other storage than the data's"
    )
    async_checkpoint: bool = option(False, switch, "the GPUs go on while a checkpoint is written (default: they pause)")
    servers: tuple[int, ...] | None = servers_option()
    server: str | None = server_option()
    storage: str | None = storage_option()
    array_cache: int | Literal["included"] | None = array_cache_option()
    hosts: tuple[str, ...] | None = hosts_option()
    mpi: bool = mpi_option()
    mirrors: bool = option(False, switch, "the paths are mounts of one volume: spread the GPUs over them")
    ontap: str | None = option(None, parse_ontap_url, "also record this ONTAP cluster's side, read-only", "URL")
    volume: str | None = option(None, text, "for --ontap: the volume, as NAME or SVM:NAME", "NAME")
    ontap_ca: str | None = option(None, parse_path, "for --ontap: its own certificate, or its CA's", "FILE", always)
    timeout: float = timeout_option()
    metrics: str | None = metrics_option()
    out: str | None = out_option()
