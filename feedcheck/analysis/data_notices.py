"""Warnings about a dataset, which `run` and `inspect` share."""

from collections.abc import Iterator, Sequence

from feedcheck.base.measured import known
from feedcheck.base.units import format_bytes, percent, plural
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Damaged, DatasetSummary, Notice


def left_out(strays: int, names: Sequence[str], held_out: Sequence[str]) -> Iterator[Notice]:
    if strays:
        such = f", such as {', '.join(names)}" if names else ""
        message = (
            f"Left out {plural(strays, 'other file')}{such}. Those in another format or compression, and second links "
            "to one file, do not count. If the data is among them, name it alone, or give --format."
        )
        yield Notice(code=Code.IGNORED_FILES, message=message)
    if held_out:
        named = ", ".join(sorted(held_out)[:3]) + (", ..." if len(held_out) > 3 else "")
        message = f"Only the training data counts. Left out: {named}. Name them too, to read them."
        yield Notice(code=Code.HELD_OUT, message=message)


def damage_notices(damaged: Sequence[Damaged], count: int) -> Iterator[Notice]:
    if count:
        named = "; ".join(f"{each.path}: {each.problem}" for each in damaged[:3]) + ("; and more" if count > 3 else "")
        message = f"Skipped damage in {plural(count, 'place')}: {named}. feedcheck inspect --verify lists all of it."
        yield Notice(code=Code.DAMAGED, message=message)


def content_notices(dataset: DatasetSummary, many_zeros: bool) -> Iterator[Notice]:
    if dataset.sample_doubt:
        yield Notice(code=Code.UNKNOWN_SAMPLE, message=dataset.sample_doubt)
    if not dataset.bytes_exact:
        yield Notice(
            code=Code.ESTIMATED_SIZE,
            message=f"The size of {format_bytes(dataset.bytes)} is an estimate from a sample, since counting "
            f"{plural(dataset.files, 'file')} would take too long here. A few very large files would be missed, and "
            "the demand would then be too low.",
        )
    if many_zeros:
        holes = dataset.hole_fraction or 0
        sparse = f", and {percent(holes)} is holes in sparse files, which are not cold reads" if holes >= 0.01 else ""
        yield Notice(
            code=Code.ZERO_DATA,
            message=f"About {percent(known(dataset.zero_fraction))} of the data is zeros{sparse}. An array that "
            "compresses serves zeros faster than real data. Test with real data, or with that of feedcheck generate.",
        )
