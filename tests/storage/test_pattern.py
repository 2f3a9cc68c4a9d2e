import lzma

import numpy as np
import pytest

from feedcheck.storage.pattern import PAGE_BYTES, PatternBuffer, checksums_of, expected_checksums


def test_the_data_cannot_be_compressed_and_no_part_of_it_comes_twice():
    buffer = PatternBuffer(1 << 20)
    data = b"".join(bytes(buffer.fill(first, 1 << 20)) for first in (0, 256, 2**38, 2**61 + 65_536))
    assert len(lzma.compress(data, preset=1)) > 0.99 * len(data)
    assert len({data[at : at + 16] for at in range(0, len(data), 16)}) == len(data) // 16


@pytest.mark.parametrize("offset", [0, 5 * PAGE_BYTES + 1234, 8 * PAGE_BYTES - 1])
def test_one_flipped_bit_is_found_on_its_page(offset):
    buffer = PatternBuffer(8 * PAGE_BYTES)
    content = buffer.fill(77, 8 * PAGE_BYTES)
    places = np.arange(8)
    assert not (checksums_of(content) != expected_checksums(77 + places)).any()
    content[offset] ^= 0x80
    assert np.flatnonzero(checksums_of(content) != expected_checksums(77 + places)).tolist() == [offset // PAGE_BYTES]


def test_whole_pages_from_another_place_are_found():
    buffer = PatternBuffer(PAGE_BYTES)
    content = buffer.fill(77 + 2**55, PAGE_BYTES)
    assert checksums_of(content) != expected_checksums(np.array([77]))
