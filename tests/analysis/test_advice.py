import shlex

import pytest

from feedcheck.analysis.advice import TRIAL_POINT, advice_for
from feedcheck.analysis.counters import (
    COLD_PROBES,
    DELIVERED_BYTES,
    FETCHED_BYTES,
    LINK_BYTES,
    MOUNT_DELIVERED_BYTES,
    PROBES,
    SERVER_BYTES,
)
from feedcheck.analysis.network import link_fraction
from feedcheck.analysis.trace import Trace
from feedcheck.runs.environment_record import Link, Machine, Mount
from feedcheck.runs.record import DatasetSummary
from feedcheck.storage.proof import ProbedServerCount, ServerCount

MACHINE = Machine(hostname="h", system="Linux", cpu="c", cores=8, memory_bytes=10**11, python="3")
TUNED = "ro,vers=3,rsize=262144,hard,proto=tcp,nconnect=16,addr=10.0.0.1"
LINK = Link(name="eth0", speed_mb_s=12_500, mtu=9000)


def mount(options=TUNED, **changes):
    fields = {"path": "/mnt/a b", "type": "nfs", "source": "filer:/vol", "read_ahead_kb": 4096, "link": LINK}
    return Mount(options=options, **fields | changes)


def advice(mount, files=1024, size=143 * 10**9):
    dataset = DatasetSummary(format="x", files=files, bytes=size, samples=1, samples_exact=True, mean_sample_bytes=1)
    return {each.code: each for each in advice_for(mount, dataset, MACHINE, 8)}


def test_a_tuned_mount_gets_no_advice():
    assert not advice(mount())


@pytest.mark.parametrize(
    ("old", "new", "code", "wanted"),
    [
        ("vers=3", "vers=4.0", "nfs-version", "vers=4.1"),
        (",nconnect=16", "", "nconnect", "nconnect=16"),
        ("262144", "65536", "rsize", "rsize=262144"),
        ("hard", "soft", "soft-mount", "hard"),
        ("hard", "hard,noac", "attribute-cache", "hard"),
        ("hard", "hard,fsc", "fs-cache", "hard"),
        ("hard", "soft,write=eager", "soft-mount", "write=eager"),
        ("tcp", "udp", "udp", "proto=tcp"),
    ],
)
def test_a_poor_option_gets_a_mount_line_without_it(old, new, code, wanted):
    found = advice(mount(TUNED.replace(old, new)))
    *_, options, source, path = shlex.split(found[code].fix)
    assert list(found) == [code] and (source, path) == ("filer:/vol", TRIAL_POINT)
    assert {"ro", wanted} <= set(options.split(",")) and not advice(mount(options))


def test_one_line_cures_all_faults_at_once():
    (fix,) = {each.fix for each in advice(mount("ro,vers=4.0,rsize=65536,soft,proto=tcp")).values()}
    assert not advice(mount(shlex.split(fix)[-3]))


def test_new_options_are_tried_read_only_on_a_second_mount_point():
    found = advice(mount("rw,vers=3,rsize=65536,soft,proto=tcp,fsc,noac", link=LINK.changed(rdma=True)))
    for each in found.values():
        assert "umount" not in each.fix and "/mnt/a b" not in each.fix
        assert "ro" in (options := shlex.split(each.fix)[-3].split(",")) and "rw" not in options
    assert "9.15.1" in found["rdma"].message


def test_nfs_4_0_keeps_its_version_over_rdma():
    assert not advice(mount("ro,vers=4.0,rsize=262144,hard,proto=rdma"))
    assert list(advice(mount("ro,vers=4.0,rsize=262144,hard,proto=rdma"), files=1_281_167)) == ["small-files"]
    assert "vers=4.0" in advice(mount("ro,vers=4.0,rsize=65536,hard,proto=rdma"))["rsize"].fix
    assert "vers=4.0" in advice(mount("ro,vers=4.0,hard,proto=tcp", link=LINK.changed(rdma=True)))["rdma"].fix


@pytest.mark.parametrize("paths", [{"options": "vers=4.1,max_connect=16"}, {"options": "vers=4.1", "pnfs": True}])
def test_a_mount_with_several_paths_is_held_against_all_its_links_or_none(paths):
    both = mount(**paths, links=(LINK, LINK.changed(name="eth1")), connections=2)
    assert link_fraction({SERVER_BYTES: 12e9}, 1, [both]) == pytest.approx(0.48)
    assert link_fraction({SERVER_BYTES: 12e9}, 1, [mount(**paths)]) is None
    assert not advice(both)


def test_pnfs_reads_that_took_links_which_were_not_listed_fill_no_link():
    listed = mount("vers=4.1", pnfs=True, links=(LINK,), connections=1)
    assert link_fraction({SERVER_BYTES: 12e9, LINK_BYTES: 12e9}, 1, [listed]) == pytest.approx(0.96)
    assert link_fraction({SERVER_BYTES: 12e9, LINK_BYTES: 6e9}, 1, [listed]) is None
    assert list(advice(listed)) == ["nconnect"]


def test_a_mount_that_may_be_trunked_but_is_not_has_one_connection():
    assert list(advice(mount("vers=4.1,max_connect=16", connections=1))) == ["nconnect"]


def test_the_link_the_readahead_and_the_layout_get_advice():
    assert list(advice(mount(link=LINK.model_copy(update={"mtu": 1500, "rdma": True})))) == ["rdma", "mtu"]
    assert list(advice(mount(read_ahead_kb=128))) == ["readahead"]
    assert list(advice(mount(), files=1_281_167)) == ["small-files"]
    assert list(advice(mount(), files=4, size=10**9)) == ["few-shards", "fits-in-ram"]


def test_one_connection_fills_only_one_member_of_a_bond():
    bond = Link(name="bond0", speed_mb_s=2500, members=2)
    loads = [link_fraction({SERVER_BYTES: 1250e6}, 1, [mount(options, link=bond)]) for options in ("vers=3", TUNED)]
    assert loads == [1, 0.5]


@pytest.mark.parametrize(("direct", "fetched", "others", "proven"), [(False, 100, 100, 0), (True, 800, 500, 100)])
def test_other_programs_bytes_do_not_pass_for_fs_cache_hits_or_long_direct_reads(direct, fetched, others, proven):
    trace = Trace(ServerCount(fs_cache=True), direct=direct)
    ours = {DELIVERED_BYTES: 100, FETCHED_BYTES: fetched}
    totals = {**ours, SERVER_BYTES: proven + others, MOUNT_DELIVERED_BYTES: 100 + others}
    trace.note(0, dict.fromkeys(totals, 0))
    trace.note(1, totals)
    assert trace.storage_bytes(0, 1) == proven


@pytest.mark.parametrize(
    ("served", "others", "cold_probes", "proven"),
    [(100, 0, 10, 100), (300, 200, 10, 100), (200, 200, 10, 0), (100, 0, 0, 0)],
    ids=["alone", "beside another reader", "warm beside another reader", "warm beside mapped reads"],
)
def test_buffered_reads_are_proven_on_a_kernel_that_does_not_count_them(served, others, cold_probes, proven):
    trace = Trace(ProbedServerCount())
    ours = {DELIVERED_BYTES: 100, FETCHED_BYTES: 0, PROBES: 10, COLD_PROBES: cold_probes}
    totals = {**ours, SERVER_BYTES: served, MOUNT_DELIVERED_BYTES: 100 + others}
    trace.note(0, dict.fromkeys(totals, 0))
    trace.note(1, totals)
    assert trace.storage_bytes(0, 1) == proven
