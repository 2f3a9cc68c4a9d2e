"""Whether reads may have come from the array's own cache, which no client can empty or see.

Headlines, limits, dry runs and `size` all ask here. The user states the cache with `--array-cache`.
"""

from feedcheck.base.units import format_bytes
from feedcheck.runs.environment_record import Mount
from feedcheck.runs.storage_record import StatedCache

#: Our assumption of the most that any array keeps in memory: two dozen controllers with 1 TB each.
LARGEST_CACHE_BYTES = 25e12
#: A dataset of this many times the cache's size has a part that the cache can be made to lack.
_LEAST_TIMES = 1.25


def stated_bytes(stated: StatedCache | None) -> int:
    """The size of the cache that a test must get behind. It is 0 unless a size was stated."""
    return stated if isinstance(stated, int) else 0


def fits(stated: StatedCache | None, data_bytes: float) -> bool:
    """Whether so much data fits into a cache of the stated size, or nearly does."""
    return data_bytes < _LEAST_TIMES * stated_bytes(stated)


def unknown_cache(stated: StatedCache | None, mount: Mount | None, data_bytes: float) -> str | None:
    """Gives a warning with its fix if the array's cache was not stated, and could hold this much data."""
    if stated is not None or mount is None or mount.is_local_disk or data_bytes >= LARGEST_CACHE_BYTES:
        return None
    return (
        "The array's cache may serve these reads, since its size is not known. Give that size, as in "
        "--array-cache 2TB, or 0 if it has no cache. If cached reads are to count, give --array-cache included."
    )


def cache_reservation(stated: StatedCache | None, mount: Mount | None, data_bytes: float) -> str | None:
    """Like `unknown_cache`, for the user's own data, which cannot be made larger and may fit in a stated cache."""
    if not fits(stated, data_bytes):
        return unknown_cache(stated, mount, data_bytes)
    cache_bytes = stated_bytes(stated)
    return (
        f"The data has {format_bytes(data_bytes)}, so the array's cache of {format_bytes(cache_bytes)} may serve it. "
        f"Use {format_bytes(_LEAST_TIMES * cache_bytes)} or more, or give --array-cache included if cached reads are "
        "to count."
    )


def in_words(stated: StatedCache | None) -> str:
    if stated is None:
        return "not stated"
    if stated == "included":
        return "included, so cached reads count"
    return f"{format_bytes(stated)}, and reads must come from behind it" if stated else "none"
