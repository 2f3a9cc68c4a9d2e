import lzma

import numpy as np
import pytest

from feedcheck.storage.pattern import PAGE_BYTES, checksums_of, expected_checksums, fill


def filled(first_page, size_bytes):
    fill(content := memoryview(bytearray(size_bytes)), first_page)
    return content


def test_the_data_cannot_be_compressed_and_no_part_of_it_comes_twice():
    data = b"".join(bytes(filled(first, 1 << 20)) for first in (0, 256, 2**38, 2**61 + 65_536))
    assert len(lzma.compress(data, preset=1)) > 0.99 * len(data)
    assert len({data[at : at + 16] for at in range(0, len(data), 16)}) == len(data) // 16


@pytest.mark.parametrize("offset", [0, 5 * PAGE_BYTES + 1234, 8 * PAGE_BYTES - 1])
def test_one_flipped_bit_is_found_on_its_page(offset):
    content = filled(77, 8 * PAGE_BYTES)
    places = np.arange(8)
    assert not (checksums_of(content) != expected_checksums(77 + places)).any()
    content[offset] ^= 0x80
    assert np.flatnonzero(checksums_of(content) != expected_checksums(77 + places)).tolist() == [offset // PAGE_BYTES]


def test_whole_pages_from_another_place_are_found():
    content = filled(77 + 2**55, PAGE_BYTES)
    assert checksums_of(content) != expected_checksums(np.array([77]))


def test_a_flipped_top_bit_in_a_pages_first_word_is_found():
    content = filled(77, PAGE_BYTES)
    content.cast("Q")[0] ^= 1 << 63
    assert checksums_of(content) != expected_checksums(np.array([77]))
