"""Sizing for a recorded job. The expected figures are worked out by hand, unless a test says otherwise."""

import html
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.catalogs.loader_model import FileKind
from feedcheck.sizing.traffic import MountSizes, traffic_of

KIB = 1024
MASKS = """
[[files]]
file_bytes = 110000
sample_bytes = 110000
read_bytes = [4096, 65536]
opens_per_sample = 1
lookups_per_sample = 1
[[files]]
file_bytes = 9000
sample_bytes = 9000
opens_per_sample = 1
"""
MAPPED = 'format = "arrow"\n[[files]]\nfile_bytes = "3GB"\nsample_bytes = 110000\norder = "random"\naccess = "mmap"'
STREAMED = '[[files]]\nfile_bytes = "1GiB"\nsample_bytes = "128KiB"\nread_bytes = [8192]'


def size(tables, head='recorded_gpu = "h100"', **options):
    Path("job.toml").write_text(f"gpu_rate = 1000\n{head}\n{tables}")
    return feedcheck.size(**{"server": "dgx-h100:32", "storage": "a800", "workload": "job.toml"} | options)


def said(result):
    return html.unescape(result._repr_html_())


def codes(result):
    return {warning.code for warning in result.warnings}


def operations_of(result):
    return next(limit.arithmetic for limit in result.limits if limit.name == "small-file operations")


def test_the_bytes_and_operations_of_every_kind_count():
    found = size(MASKS)
    assert (found.samples_per_s, found.sample_bytes, found.demand_gb_s) == (8000, 119_000, approx(0.952))
    # The photo comes in windows of 16, 32 and 64 KiB, and the mask in one. Each open is two more, and the lookup one.
    assert "72,000 small-file operations" in operations_of(found)
    assert "By the record, a sample of job takes 119 kB, 2 opens and 1 lookups" in said(found)


def test_a_small_rsize_makes_more_reads():
    # 110,000 bytes are 7 requests of 16 KiB.
    assert "104,000 small-file operations" in operations_of(size(MASKS, rsize="16KiB"))


@pytest.mark.parametrize(("readahead", "fetched"), [(None, 3 * 128 * KIB), ("15MiB", 15 << 20), ("4KiB", 114_096)])
def test_a_mapped_sample_costs_whole_windows_of_readahead(readahead, fetched):
    found = size(MAPPED, readahead=readahead)
    assert (found.demand_gb_s, found.sample_bytes) == (approx(8000 * fetched / 1e9), 110_000)
    assert ("read-amplification" in codes(found)) == (readahead is None)


def test_a_mapped_format_costs_as_much_without_a_record_and_a_given_demand_stands():
    options = {"server": "dgx-h100", "server_rate": 8000, "format": "arrow", "sample_size": "110kB"}
    assert feedcheck.size(**options).demand_gb_s == approx(8000 * 3 * 128 * KIB / 1e9)
    assert size(MAPPED, demand="2GB/s").demand_gb_s == approx(2)


@pytest.mark.parametrize(
    ("access", "piece", "call", "readahead_kib", "served_kib"),
    [
        ("mmap", 4096, 1, 128, 128),
        ("mmap", 32_768, 1, 128, 250),
        ("mmap", 110_000, 1, 128, 377),
        ("mmap", 400_000, 1, 128, 635),
        ("mmap", 2_000_000, 1, 128, 2163),
        ("mmap", 110_000, 1, 1024, 1024),
        ("mmap", 400_000, 1, 1024, 2042),
        ("read", 4096, 4096, 128, 8),
        ("read", 110_000, 110_000, 128, 111),
        ("read", 110_000, 8192, 128, 299),
        ("read", 110_000, 8192, 1024, 406),
        ("read", 2_000_000, 65_536, 1024, 3727),
    ],
)
def test_the_fetched_bytes_are_what_linux_fetched_or_a_little_more(access, piece, call, readahead_kib, served_kib):
    """`served_kib` is what the slow-storage rig served for each of 60 pieces of a large file, on Linux 7.3."""
    kind = FileKind(10**12, sample_bytes=piece, order="random", access=access, read_bytes=(call,))
    fetched = traffic_of([kind], MountSizes(readahead_kib * KIB)).fetched_bytes
    assert 1 <= fetched / (served_kib * KIB) <= (1.03 if access == "mmap" else 1.25)


def test_direct_calls_reach_the_array_as_they_are():
    kind = FileKind(10**9, 0, 2 << 20, "random", "direct", (4096, 1 << 20), pieces_per_sample=2)
    traffic = traffic_of([kind], MountSizes())
    assert (traffic.fetched_bytes, traffic.reads) == (2 << 20, 2 * (1 + 4))


def test_a_buffered_file_is_read_in_whole_requests_of_the_mount():
    piece = FileKind(10**9, 0, 4096, "random", read_bytes=(4096,), block_buffered=True)
    photo = FileKind(110_000, 0, 110_000, read_bytes=(4096, 61_440, 65_536), block_buffered=True)
    # The buffer's 256 KiB begin within a page, and so reach into one more, which takes a second request.
    found = [traffic_of([kind], MountSizes()) for kind in (piece, photo)]
    assert [(each.fetched_bytes, each.reads) for each in found] == [(260 * KIB, 2), (110_000, 1)]


def test_streamed_shards_cost_their_bytes_and_raise_no_alarm_about_small_files():
    # A read a sample, and a few more while the window grows at the start of each shard.
    assert "makes 8,00" in operations_of(size(STREAMED))
    found = size(STREAMED, storage="a90")
    assert found.demand_gb_s == approx(8000 * 128 * KIB / 1e9) and "small-file" not in said(found)
    assert "small-file" in said(size(MASKS, storage="a90"))


def test_a_rate_from_another_gpu_is_scaled_and_marked_as_an_estimate():
    found = size(MASKS, 'recorded_gpu = "a100"')
    assert found.samples_per_s == approx(8000 / 0.4865) and "assumed-rate" in codes(found)
    assert "an estimate: 2.06 times the rate recorded on the A100, by the two GPUs' general speeds" in said(found)
    own = {"gpu": {key: {"rates": [{"samples_per_s": {"vgg16": rate}}]} for key, rate in (("a100", 10), ("h100", 30))}}
    assert size(MASKS, 'recorded_gpu = "a100"\nmodel = "vgg16"', catalog=own).samples_per_s == approx(24_000)


def test_a_rate_from_an_unknown_gpu_is_kept_and_flagged():
    found = size(MASKS, "")
    assert found.samples_per_s == 8000 and "low-rate" in codes(found)
    with pytest.raises(feedcheck.InputError, match="job: recorded_gpu: 'h1000' is not known"):
        size(MASKS, 'recorded_gpu = "h1000"')


def test_checkpoints_come_from_the_record_unless_they_are_given():
    head = 'checkpoint_bytes = "500GB"\ncheckpoint_every = "10min"'
    found = size(MASKS, head)
    assert [(job.checkpoint_bytes, job.every_s) for job in found.checkpoints] == [(500e9, 600)]
    assert "checkpoints' size of 500 GB and their interval of" in said(found) and "a checkpoint every" not in said(
        found
    )
    assert size(MASKS, head, checkpoint_every="1h").checkpoints[0].every_s == 3600
    assert [(x.checkpoint_bytes, x.every_s) for x in size(MASKS, head, checkpoint="1GB").checkpoints] == [(32e9, 600)]


def test_a_site_file_finds_the_record_beside_it():
    Path("site").mkdir()
    Path("site/job.toml").write_text(f'gpu_rate = 1000\nrecorded_gpu = "h100"\n{MAPPED}')
    site = 'server = "dgx-h100"\nservers = 4\nstorage = "a90"\nworkload = "job.toml"\nreadahead = "1MiB"\n'
    Path("site/site.toml").write_text(site + "[rack]\npower_kw = 40\n")
    assert feedcheck.plan("site/site.toml").sizing.demand_gb_s == approx(8000 * 2**20 / 1e9)


def test_a_kind_without_a_size_is_refused_with_the_fix():
    with pytest.raises(feedcheck.InputError, match=r"\[\[files\]\] 3 does not say .* sample_bytes ="):
        size(MASKS + "[[files]]\nopens_per_sample = 1")
