"""Sizing for a recorded job. The expected figures are worked out by hand, unless a test says otherwise."""

import html
import json
import shutil
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.datasets.file_kind import FileKind
from feedcheck.sizing.traffic import MountSizes, array_traffic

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
    assert "By the record, a sample of the workload 'job' takes 119 kB, 2 opens and 1 lookup." in said(found)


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
    fetched = array_traffic([kind], MountSizes(readahead_kib * KIB)).fetched_bytes
    assert 1 <= fetched / (served_kib * KIB) <= (1.03 if access == "mmap" else 1.25)


def test_direct_calls_reach_the_array_as_they_are():
    kind = FileKind(10**9, 0, 2 << 20, "random", "direct", (4096, 1 << 20), pieces_per_sample=2)
    traffic = array_traffic([kind], MountSizes())
    assert (traffic.fetched_bytes, traffic.reads) == (2 << 20, 2 * (1 + 4))


def test_a_buffered_file_is_read_in_whole_requests_of_the_mount():
    piece = FileKind(10**9, 0, 4096, "random", read_bytes=(4096,), block_buffered=True)
    photo = FileKind(110_000, 0, 110_000, read_bytes=(4096, 61_440, 65_536), block_buffered=True)
    # The buffer's 256 KiB begin within a page, and so reach into one more, which takes a second request.
    found = [array_traffic([kind], MountSizes()) for kind in (piece, photo)]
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


def test_header_reads_and_a_mapping_of_the_same_files_both_count():
    crop = 'file_bytes = "2MB"\nsample_bytes = 30000\norder = "random"\naccess = "mmap"\nopens_per_sample = 1'
    headers = 'file_bytes = "2MB"\nsample_bytes = 8192\nread_bytes = [4096]\nopens_per_sample = 2'
    found = size(f"[[files]]\n{crop}\n[[files]]\n{headers}")
    # The crop is two windows. Each header is two pages and three more, in two READs. Three opens make six operations.
    assert found.demand_gb_s == approx(8000 * (256 + 2 * 20) * KIB / 1e9)
    assert "96,000 small-file operations" in operations_of(found)


@pytest.mark.parametrize(
    ("header", "readahead_kib", "fetched_kib"), [(128, 128, 16), (8192, 128, 48), (8192, 1024, 80)]
)
def test_the_start_of_a_file_costs_the_kernels_first_windows(header, readahead_kib, fetched_kib):
    """The first has four pages. Its second page brings the next, which is twice as large, or four times."""
    kind = FileKind(10**7, 0, header, read_bytes=(4096,), opens_per_sample=1)
    assert array_traffic([kind], MountSizes(readahead_kib * KIB)).fetched_bytes == fetched_kib * KIB


@pytest.mark.parametrize(
    ("format", "sample", "rsize", "operations"),
    [
        ("images", "110kB", None, 2 + 1),
        ("images", "600kB", None, 2 + 3),
        ("images", "110kB", "64KiB", 2 + 2),
        ("files", "10MiB", None, 2 + 40),
        ("hdf5", "600kB", None, 3),
    ],
)
def test_without_a_record_a_sample_also_takes_a_read_for_each_rsize(format, sample, rsize, operations):
    found = feedcheck.size(server_rate=10, format=format, sample_size=sample, rsize=rsize)
    assert f"makes {10 * operations} small-file" in operations_of(found)


def test_few_operations_from_each_of_many_servers_still_meet_a_known_limit():
    own = {"storage": {"a800": {"read_ops_s": 20_000}}}
    options = {"servers": 1000, "server_rate": 30, "format": "images", "reserve": 0}
    found = feedcheck.size(storage="a800", catalog=own, **options)
    assert (found.arrays, found.limited_by) == (5, "small-file operations")
    assert "small-file" not in said(feedcheck.size(storage="a90", **options))


def test_readahead_is_no_warning_where_a_large_one_would_need_no_more_arrays():
    assert "read-amplification" not in codes(feedcheck.size(server="dgx-h100", storage="a90", workload="llama3-70b"))


def stored(released_run, record=None, readahead_kb=128, amplification=1.0, access="stream", **settings):
    """A copy of the run, as if each of its GPUs had taken 1,000 samples of 110 kB a second."""
    summary = json.loads((released_run / "summary.json").read_text())
    text = record and f'name = "job"\ngpu_rate = 7\n{record}'
    summary["settings"] |= {"array_cache": 0, "workload_text": text, "replay": bool(record), **settings}
    summary["mount"] |= {"read_ahead_kb": readahead_kb, "options": "ro,rsize=65536"}
    summary["dataset"] |= {"mean_sample_bytes": 110_000, "access": access}
    for point in summary["points"]:
        point |= {"synthetic_samples_per_s": 1000 * point["gpus"], "read_amplification": amplification, "nfs": None}
    shutil.copytree(released_run, "run", dirs_exist_ok=True)
    Path("run/summary.json").write_text(json.dumps(summary))
    return "run"


def from_run(run, **options):
    return feedcheck.size(server="dgx-h100:32", storage="a800", demand_from=run, **options)


def test_a_replay_gives_its_rate_and_its_record_gives_the_rest(released_run):
    record = f'checkpoint_bytes = "500GB"\ncheckpoint_every = 600\n{MASKS}'
    found = from_run(stored(released_run, record))
    assert (found.samples_per_s, found.demand_gb_s) == (approx(8000), approx(0.952))
    assert "72,000 small-file operations" in operations_of(found)
    assert [(job.checkpoint_bytes, job.every_s) for job in found.checkpoints] == [(500e9, 600)]
    found = from_run(stored(released_run, MASKS, checkpoint_bytes=10**9, checkpoint_every_s=60))
    assert [(job.checkpoint_bytes, job.every_s) for job in found.checkpoints] == [(32e9, 60)]


@pytest.mark.parametrize("record", [MAPPED, None])
@pytest.mark.parametrize(
    ("run_kb", "measured", "given", "fetched"),
    [(128, 5, None, 550_000), (128, 5, "15MiB", 15 << 20), (15_360, 150, "128KiB", 3 * 128 * KIB)],
)
def test_what_a_run_fetched_counts_unless_the_readahead_is_another(
    released_run, record, run_kb, measured, given, fetched
):
    found = from_run(stored(released_run, record, run_kb, measured, "mmap"), readahead=given)
    assert found.demand_gb_s == approx(8000 * fetched / 1e9)


def test_the_mount_of_a_measured_supply_gives_the_readahead_and_the_rsize(released_run):
    run = stored(released_run, readahead_kb=15_360)
    found = size(MAPPED, supply_from=run)
    assert found.demand_gb_s == approx(8000 * (15 << 20) / 1e9) and "read-amplification" not in codes(found)
    assert "readahead of 15360 KiB and an rsize of 64 KiB" in said(found)
    assert size(MAPPED, supply_from=run, readahead="1MiB").demand_gb_s == approx(8000 * 2**20 / 1e9)


def test_what_a_record_lacks_is_asked_for_and_a_default_array_is_named():
    with pytest.raises(feedcheck.InputError, match=r"no period for its checkpoints. Give .*checkpoint.every"):
        size(MASKS, 'checkpoint_bytes = "500GB"')
    assert size(MASKS, 'checkpoint_bytes = "500GB"', checkpoint_every=60).checkpoints[0].every_s == 60
    assert "the default array" in said(size(MASKS, storage=None)) and "the default array" not in said(size(MASKS))
    Path("job.toml").write_text(MASKS)
    with pytest.raises(feedcheck.InputError, match=r"job: has no gpu_rate. Add a line"):
        feedcheck.size(workload="job.toml")
