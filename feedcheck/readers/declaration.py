"""What a reader can do. Nothing outside a reader's own module may depend on its name."""

from dataclasses import dataclass

from feedcheck.base.extras import TORCH, Extra


@dataclass(frozen=True)
class Reader:
    """Each default is the careful one: leaving it in place can cost speed or a feature, but never a wrong verdict."""

    #: What follows `--reader`, and the name of its module.
    name: str
    #: What reports call it.
    title: str
    #: The library that it needs, beyond those of a plain install.
    extra: Extra | None = None
    #: The formats that it reads, with `.gz` for those in gzip. None is all.
    formats: tuple[str, ...] | None = None
    takes_urls: bool = False
    #: Whether it opens every file of a sample that has several: `each.of(path)` for each of the dataset's `companions`.
    opens_companions: bool = False
    #: Whether it reads through `native_sources.source_of`, and so can fetch pieces, cut samples by size, and more.
    uses_sources: bool = False
    #: Whether it reads with O_DIRECT when `partition.cache.direct` is set. If not, that is never set.
    direct: bool = False
    #: Formats of which its direct reads are not aligned. NFS and FUSE allow that; a disk does not.
    unaligned: tuple[str, ...] = ()
    #: Formats that it reads without O_DIRECT all the same.
    buffered: tuple[str, ...] = ()
    #: Whether it counts its calls in `partition.latencies`.
    times_reads: bool = False
    #: Whether it reads in child processes, whose reads must then be counted too. It must add their `cache.probes` and
    #: `cache.cold_probes` to the parent's.
    forks: bool = False
    #: Whether it may hold `partition.shuffle_samples` back, beyond its `buffered_batches`.
    shuffles: bool = True
    #: Whether it only fetches bytes, on a fraction of a core, and is no training pipeline even when it decodes.
    lightweight: bool = False
    decodes_on_gpu: bool = False
    #: The framework that trains on its batches. None leaves that to what the user's file imports.
    trains_with: Extra | None = TORCH
    #: For real GPUs, the default is the installed reader with the lowest number. None is never the default.
    preference: int | None = None
    #: The file of a user's own pipeline.
    source: str | None = None

    @property
    def own(self) -> bool:
        """A user's own pipeline chooses its files, its threads and its decoding by itself."""
        return bool(self.source)
