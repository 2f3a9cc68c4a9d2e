import shlex

import pytest

from feedcheck.analysis.advice import advice_for
from feedcheck.analysis.counters import DELIVERED_BYTES, FETCHED_BYTES, MOUNT_DELIVERED_BYTES, SERVER_BYTES
from feedcheck.analysis.network import link_fraction
from feedcheck.analysis.trace import Trace
from feedcheck.runs.environment_record import Link, Machine, Mount
from feedcheck.runs.record import DatasetSummary
from feedcheck.storage.proof import ServerCount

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
    assert list(found) == [code] and (source, path) == ("filer:/vol", "/mnt/a b")
    assert {"ro", wanted} <= set(options.split(",")) and not advice(mount(options))


def test_one_line_cures_all_faults_at_once():
    (fix,) = {each.fix for each in advice(mount("ro,vers=4.0,rsize=65536,soft,proto=tcp")).values()}
    assert not advice(mount(shlex.split(fix)[-3]))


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
