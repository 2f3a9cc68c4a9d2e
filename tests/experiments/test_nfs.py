"""On a real kernel NFS client and server. `benchmarks/nfs.py` adds the other readers, and the tight margins."""

import os

import pytest
from pytest import approx

from tests.rigs import nfs
from tests.rigs.nfs_scenes import RATE_MB_S

# The guest's CPUs are emulated, so even one scene takes minutes of a core.
pytestmark = [pytest.mark.xdist_group("nfs"), pytest.mark.slow]
SOFT = "vers=3,soft,timeo=10,retrans=1"
#: One boot of the guest plays them all. A mount whose server was stopped may linger, and lend its one connection to the
#: next of version 4.1. So the scenes that count connections come first.
SCENES = [
    "cold vers=4.1,nconnect=4",
    "trunked",
    "link",
    "epochs",
    "bench vers=3",
    "bench vers=4.1",
    "mirrors",
    "uncounted",
    "trial",
    "pause",
    "watch vers=3",
    f"stop {SOFT} inspect",
    "stop vers=4.1 inspect",
]


@pytest.fixture(scope="module")
def scenes(nfs_shards):
    """Gives a scene's result by its name."""
    if lacking := nfs.missing():
        (pytest.fail if os.environ.get("FEEDCHECK_REQUIRE_RIG") else pytest.skip)(f"the NFS rig needs {lacking}")
    return nfs.play(nfs_shards, SCENES).__getitem__


def codes(result):
    return [warning["code"] for warning in result["warnings"]]


@pytest.mark.parametrize(
    "scene",
    [
        "link",
        "cold vers=4.1,nconnect=4",
        "mirrors",
    ],
)
def test_reads_are_proven_cold_and_agree_with_the_servers_own_count(scenes, scene):
    run = scenes(scene)
    point = run["points"][0]
    assert (run["verdict"], run["cold_reads"]["proof"]) == ("starved", "server")
    assert point["read_mb_s"] == approx(run["server_mb_s"], rel=0.15)
    assert point["read_mb_s"] == approx(RATE_MB_S, rel=0.2) and point["cold_fraction"] > 0.8
    assert point["read_latency"]["p50_ms"] > 1000 / RATE_MB_S * 0.8


def test_a_full_link_is_the_cause_and_the_advice_fits_the_mount(scenes):
    run = scenes("link")
    assert run["cause"] == "link" and run["mount"]["link"]["name"] == "lo"
    assert [advice["code"] for advice in run["advice"]] == ["nconnect"]
    assert run["points"][0]["nfs"]["rpcs_per_sample"] == approx(109_700 / 131_072, rel=0.3)


def test_each_connection_and_each_mirror_has_its_share(scenes):
    assert scenes("cold vers=4.1,nconnect=4")["points"][0]["nfs"]["connection_shares"] == approx([0.25] * 4, abs=0.15)
    assert [mirror["share"] for mirror in scenes("mirrors")["points"][0]["mirrors"]] == approx([0.5] * 2, abs=0.2)
    assert "mirrors-shared" not in codes(scenes("mirrors"))


def test_a_trunked_mount_has_its_connections_and_links_and_is_not_told_of_nconnect(scenes):
    run = scenes("trunked")
    assert (run["mount"]["connections"], [link["name"] for link in run["mount"]["links"]]) == (2, ["lo"])
    assert run["verdict"] == "starved" and "nconnect" not in [advice["code"] for advice in run["advice"]]


def test_buffered_reads_are_fed_where_the_kernel_does_not_count_them_for_the_process(scenes):
    run = scenes("uncounted")
    assert run["verdict"] == "fed" and run["points"][0]["epochs"][1]["cold_fraction"] < 0.1


def test_the_advised_line_makes_a_second_mount_and_leaves_the_first(scenes):
    first, second = (set(options.split(",")) for options in scenes("trial"))
    assert {"rw", "soft", "rsize=32768"} <= first and {"ro", "hard", "rsize=262144"} <= second


def test_a_warm_epoch_is_warm_though_another_program_keeps_the_server_busy(scenes):
    cold, warm = scenes("epochs")["points"][0]["epochs"]
    assert cold["cold_fraction"] > 0.9 and warm["cold_fraction"] < 0.1
    point = scenes("epochs")["points"][0]
    assert point["nfs"]["server_mb_s"] > point["read_mb_s"]


def test_a_pause_is_survived_and_is_the_longest_stall(scenes):
    run = scenes("pause")
    assert run["complete"] and run["longest_stall_s"] > 2 and "stall" in codes(run)


@pytest.mark.parametrize("scene", ["stop vers=4.1 inspect", f"stop {SOFT} inspect"])
def test_a_server_that_stops_is_named_and_what_was_measured_is_kept(scenes, scene):
    run = scenes(scene)["run"]
    assert not run["complete"] and "127.0.0.1:/" in run["error"] and run["points"][0]["steps"] > 0


@pytest.mark.parametrize("options", [SOFT, "vers=4.1"])
def test_an_inspection_names_a_server_that_is_down_and_still_advises(scenes, options):
    inspection = scenes(f"stop {options} inspect")["inspect"]
    assert not inspection["complete"] and "127.0.0.1:/" in inspection["error"]
    assert ("soft-mount" in codes(inspection)) == (options == SOFT)


def test_a_watch_names_a_server_that_stops(scenes):
    watch = scenes("watch vers=3")
    assert "127.0.0.1:/export" in watch["error"] and watch["nfs"]["operations_per_s"]["READ"] > 0


@pytest.mark.parametrize("options", ["vers=3", "vers=4.1"])
def test_a_benchs_bytes_agree_with_the_servers_count_and_it_leaves_nothing(scenes, options):
    found = scenes(f"bench {options}")
    assert (found["bytes_read"], found["bytes_written"]) == approx(
        (found["server_read"], found["server_written"]), rel=0.02
    )
    by_name = {each["name"]: each for each in found["measurements"]}
    # A guest that waits for a core leaves the link idle, so the kernel's counts are the truth. A WRITE is 1 MiB.
    write, read = by_name["write_mb_s"], by_name["read_mb_s"]
    assert write["value"] == approx(write["nfs"]["operations_per_s"]["WRITE"] * 2**20 / 1e6, rel=0.15)
    assert read["value"] == approx(read["nfs"]["server_mb_s"], rel=0.1)
    assert all(RATE_MB_S / 4 < each["value"] < 1.1 * RATE_MB_S for each in (write, read))
    assert by_name["stat_ops_s"]["nfs"]["operations_per_s"]["GETATTR"] == approx(
        by_name["stat_ops_s"]["value"], rel=0.1
    )
    # Linux's server delegates files under NFS 4, and never under NFS 3.
    assert bool(by_name["open_ops_s"]["doubt"]) == (options == "vers=4.1")
    assert found["tidy"] and not any(by_name[name]["doubt"] for name in ("read_mb_s", "restore_s", "model_load_s"))
