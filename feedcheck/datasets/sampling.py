"""Settles what a sample is, and how samples are fetched, from the format and from what the user has said."""

import math
from dataclasses import replace

from feedcheck.base.errors import InputError
from feedcheck.base.units import either, format_bytes
from feedcheck.datasets.formats import OPAQUE, format_named
from feedcheck.datasets.model import Access, Dataset, SampleOptions
from feedcheck.runs.codes import Code

#: About what a token takes up as text, and as a 32-bit number.
_TOKEN_BYTES = 4


def settle_sample(dataset: Dataset, options: SampleOptions) -> Dataset:
    if options.clip_s and not dataset.clip_s:
        raise InputError(f"{dataset.files[0]}: is not a video, so it has no clips. Drop --clip-seconds.")
    if options.sample_bytes and options.sample_files:
        raise InputError("--sample-size and --sample-files each say how large a sample is. Give one of them.")
    unknown_sample = dataset.unknown_sample
    dataset = format_named(dataset.format).interpret(dataset, options)
    unknown_sample = unknown_sample or dataset.unknown_sample
    if options.sample_bytes:
        dataset = cut_into(dataset, options.sample_bytes, f"{format_bytes(options.sample_bytes)}, as given")
    elif options.sequence_length and dataset.sharded and not dataset.sample_bytes and not unknown_sample:
        dataset = _packed(dataset, options.sequence_length)
    if (files := options.sample_files or 1) > 1:
        dataset = in_groups(dataset, files, f"{files:,} {'records' if dataset.sharded else 'files'}, as given")
    told = options.sample_bytes or options.format == OPAQUE
    return replace(dataset, unknown_sample=None if told else unknown_sample, access=_access(dataset, options.access))


def cut_into(dataset: Dataset, sample_bytes: int, sample_is: str) -> Dataset:
    if dataset.bytes < sample_bytes:
        raise InputError(
            f"{dataset.files[0]}: the data has {format_bytes(dataset.bytes)}, which is less than one sample of "
            f"{format_bytes(sample_bytes)}. Name more data, or lower --sample-size or --sequence-length."
        )
    return replace(
        dataset,
        sample_bytes=sample_bytes,
        samples=dataset.bytes // sample_bytes,
        sample_is=sample_is,
        exact=dataset.exact or dataset.sharded,
        piece_bytes=dataset.piece_bytes or (dataset.mean_sample_bytes if _has_records(dataset) else None),
    )


def in_groups(dataset: Dataset, count: float, sample_is: str) -> Dataset:
    """Makes one sample of each `count` of the present ones."""
    if dataset.samples < count:
        raise InputError(
            f"{dataset.files[0]}: the data has {dataset.samples:,} files or records, which is less than one sample of "
            f"{count:,.0f}. Name more data, or lower --sample-files."
        )
    grouped = cut_into(dataset, int(count * dataset.mean_sample_bytes), sample_is)
    return replace(grouped, exact=dataset.exact)


def _has_records(dataset: Dataset) -> bool:
    """Whether a loader fetches the format's own records, however many of them make a sample."""
    return format_named(dataset.format).sharded and not dataset.sample_bytes and not dataset.unknown_sample


def _packed(dataset: Dataset, sequence_length: int) -> Dataset:
    """Packs or cuts the records into sequences of tokens, since a language model's rate counts those."""
    sequence = f"a sequence of {sequence_length:,} tokens"
    format = format_named(dataset.format)
    tokens = format.tokens_a_row(*dataset.first_shard)
    if tokens == sequence_length:
        return replace(dataset, sample_is=f"a row, which is {sequence}")
    if tokens:
        size = math.ceil(dataset.mean_sample_bytes * sequence_length / tokens)
        return cut_into(dataset, size, f"{sequence}, from rows of about {tokens:,.0f}")
    size = math.ceil(_TOKEN_BYTES * sequence_length / format.expansion(dataset.files[0]))
    message = (
        f"The records do not say how many tokens they hold. So {sequence} is taken to be {format_bytes(size)} of "
        f"them, at {_TOKEN_BYTES} bytes of text a token. Give --sample-size if yours differs."
    )
    dataset = cut_into(dataset, size, f"{sequence}, taken to be {format_bytes(size)} of records")
    return dataset.with_notice(Code.PACKED_RECORDS, message)


def _access(dataset: Dataset, asked: Access | None) -> Access:
    possible: tuple[Access, ...] = format_named(dataset.format).accesses
    what = f"{dataset.format} data"
    if not dataset.sharded:
        if asked == "mmap":
            raise InputError(
                f"--access mmap is for files that hold many samples, and {dataset.files[0]} is one sample. "
                "Drop it, or give --sample-size."
            )
        return "stream"  # Each file is read whole, and they come in a random order anyway.
    if dataset.is_remote:
        possible, what = ("stream",), "a URL"
    elif dataset.is_compressed:
        possible, what = ("stream",), f"compressed {what}"
    elif dataset.format == OPAQUE and dataset.bytes / len(dataset.files) < 2 * dataset.mean_sample_bytes:
        possible = ("stream", "random", "mmap")
    if asked and asked not in possible:
        raise InputError(f"--access {asked} is not possible for {what}. Use --access {either(possible)}.")
    return asked or possible[0]
