"""Data that an array can neither compress nor deduplicate, and that any host can check without a copy of it.

The data is an endless stream of numbered pages. A page is one fixed page of noise, with a key that follows from the
page's number added to each of its 64-bit words. That is several times quicker than fresh noise, and still no two
pages share a run of bytes.
"""

import numpy as np
from numpy.typing import NDArray

from feedcheck.base.errors import Fault

PAGE_BYTES = 4096
Words = NDArray[np.uint64]

_WORDS_A_PAGE = PAGE_BYTES // 8
NOISE: Words = np.random.PCG64(0).random_raw(_WORDS_A_PAGE)
#: An odd multiplier gives every page number a key of its own. requests.c has it too.
_ODD, _MASK = 0x9E3779B97F4A7C15, 2**64 - 1


def wrong_data(path: str, offset: int) -> Fault:
    return Fault(
        f"{path}: what was read at byte {offset:,} is not what was written there, so the storage or the way to it "
        "loses or corrupts data. Tell its vendor, and check the kernel log (dmesg)."
    )


def first_words_of(numbers: NDArray[np.integer]) -> Words:
    """The word with which each of these pages begins."""
    return numbers.astype(np.uint64) * np.uint64(_ODD) + NOISE[:1]


def checksums_of(content: memoryview) -> Words:
    """For each whole page: the sum of its words, with the first taken three times.

    The plain sum shows whether a page is whole, but is the same for pages whose numbers differ only in the top bits.
    """
    pages = np.frombuffer(content, np.uint64, len(content) // PAGE_BYTES * _WORDS_A_PAGE).reshape(-1, _WORDS_A_PAGE)
    return np.asarray(pages.sum(axis=1) + 2 * pages[:, 0])


_FIRST_CHECKSUM = checksums_of(memoryview(NOISE.tobytes()))


def expected_checksums(numbers: NDArray[np.integer]) -> Words:
    """Gives the checksums that the stream's pages with these numbers should have."""
    return numbers.astype(np.uint64) * np.uint64((_WORDS_A_PAGE + 2) * _ODD & _MASK) + _FIRST_CHECKSUM


def fill(pages: memoryview, first_page: int) -> None:
    """Puts the stream into these whole pages, from the start of the page with that number."""
    # NumPy copies rows that are shorter than this setting of the thread's, which makes filling three times slower.
    np.setbufsize(_WORDS_A_PAGE)
    rows = np.frombuffer(pages, np.uint64).reshape(-1, _WORDS_A_PAGE)
    numbers = np.uint64(first_page) + np.arange(len(rows), dtype=np.uint64)
    np.add(NOISE, numbers[:, None] * np.uint64(_ODD), out=rows)
