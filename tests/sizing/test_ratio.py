import html
import json
import math
import re
import shutil
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from tests.support import cli

WP_7267 = {"server": "dgx-1", "storage": "a800", "workload": "alexnet", "precision": "fp32"}


def size(**changes):
    return feedcheck.size(**WP_7267 | changes)


def in_full(result):
    """The answer with its table and its notes, which `repr` leaves out."""
    return html.unescape(result._repr_html_())


def codes(result):
    return [warning.code for warning in result.warnings]


@pytest.mark.parametrize(("storage", "servers"), [("a800", 5), ("a700s", 4)])
def test_netapps_published_ratios_follow_from_the_inputs(storage, servers):
    done = cli(
        "size", "--server", "dgx-1", "--workload", "alexnet", "--precision", "fp32", "--storage", storage, "--json"
    )
    found = json.loads(done.stdout)
    assert (found["ratio"], found["servers_per_storage"]) == (f"1:{servers}", servers)
    assert (found["demand_gb_s"], found["limited_by"]) == (approx(4.0, abs=0.01), "read bandwidth")


@pytest.mark.parametrize(
    ("changes", "ratio", "limit"),
    [
        ({"reserve": 0}, "1:6", "read bandwidth"),
        ({"precision": "mixed"}, "1:2", "read bandwidth"),
        ({"cache_share": "50%"}, "1:11", "read bandwidth"),
        ({"survive": "controller"}, "1:2", "read bandwidth"),
        ({"demand": "4.5 GB/s"}, "1:5", "read bandwidth"),
        ({"demand": "40 GB/s"}, "2:1", "read bandwidth"),
        ({"workload": "alexnet:50%, resnet50:50%"}, "1:10", "read bandwidth"),
        ({"format": "images", "sample_size": "10kB"}, "1:8", "small-file operations"),
        ({"supply": "200 GB/s"}, "1:21", "array links"),
        ({"supply": "200 GB/s", "survive": "switch"}, "1:10", "array links"),
        ({"workload": "resnet50", "switch": "3232c"}, "1:12", "switch ports"),
        ({"checkpoint": "100GB", "checkpoint_every": "100s", "async_checkpoint": True}, "1:3", "checkpoint writes"),
        ({"checkpoint": "100GB", "checkpoint_every": "100s"}, "3:1", "time lost"),
        ({"demand": "30 GB/s", "survive": "switch"}, None, "server links"),
    ],
)
def test_the_ratio_follows_each_input_and_names_the_limit_that_binds(changes, ratio, limit):
    found = size(**changes)
    assert (found.ratio, found.limited_by) == (ratio, limit)
    assert limit in repr(found)


def test_arrays_for_many_servers_meet_capacity_and_a_clusters_limits():
    assert (size(servers=12).arrays, size(servers=68).clusters) == (3, 2)
    grown = size(servers=5, dataset_size="500 TB", data_growth="100%", years=1)
    assert (grown.arrays, grown.shelves, grown.stored_tb) == (1, 2, 1000) and "assumed" in codes(grown)
    assert size(dataset_size="25 PB").volumes == 2


@pytest.mark.parametrize(("dataset", "volumes"), [("1.4 PB", 2), ("50 PB", 4)])
def test_each_cluster_needs_volumes_of_its_own(dataset, volumes):
    """A volume holds 20 PB."""
    found = feedcheck.size(server="dgx-h100", servers=96, storage="a90", workload="resnet50", dataset_size=dataset)
    assert (found.clusters, found.volumes, "volumes" in codes(found)) == (2, volumes, volumes > 2)


def test_a_notebook_sets_sentences_to_the_left():
    shown = in_full(feedcheck.size(server="dgx-h100", servers=32, storage="a90", workload="resnet50"))
    assert ".left { text-align: left !important; }" in shown and '<th class="left">Why' in shown


def test_the_margins_are_where_the_ratio_does_flip():
    found = size()
    rise, fall = (found.demand_gb_s * x for x in (1 + found.demand_headroom, 1 - found.demand_drop_to_gain))
    demands = (rise * 1.001, rise * 0.999, fall * 1.001, fall * 0.999)
    assert [size(demand=demand).ratio for demand in demands] == ["1:4", "1:5", "1:5", "1:6"]


def test_a_servers_own_links_bound_the_margin():
    assert size(storage="a1k", demand=23, survive="switch").demand_headroom == approx(23.75 / 23 - 1)


def test_unknown_and_low_figures_are_never_passed_over():
    assert "low-rate" in codes(feedcheck.size(server="dgx-h100", precision="fp32"))
    assert "assumed-rate" in codes(feedcheck.size(server="dgx-b200")) and "is assumed" in repr(
        feedcheck.size(server="dgx-b300")
    )
    assert "Vendors allow 5.75 GB/s" in repr(feedcheck.size(server="dgx-h100", precision="fp32"))
    assert "unchecked" in codes(size(storage="a90", format="images"))
    with pytest.raises(feedcheck.InputError, match=r"read_gb_s.*--supply"):
        size(storage="a400")
    with pytest.raises(feedcheck.InputError, match="add up"):
        size(workload="alexnet:70%,resnet50:70%")


def uncached(folder, **point_changes):
    """A copy of the run, as if it had been made with --array-cache 0."""
    summary = json.loads((folder / "summary.json").read_text())
    summary["settings"]["array_cache"] = 0
    summary["points"][0] |= point_changes
    shutil.copytree(folder, "uncached")
    Path("uncached/summary.json").write_text(json.dumps(summary))
    return "uncached"


def test_a_ceiling_that_may_be_the_arrays_cache_is_no_supply(released_run):
    with pytest.raises(feedcheck.InputError, match="--array-cache"):
        size(storage=None, supply_from=released_run)


def test_a_run_that_starved_on_latency_says_that_the_build_would_too(released_run):
    finding = {"cause": "latency", "evidence": "They reach 40 %.", "advice": "Give more threads."}
    assert "would starve" in repr(size(storage=None, supply_from=uncached(released_run, findings=[finding])))


def test_a_run_gives_its_synthetic_rate_and_its_ceiling(released_run):
    run = feedcheck.load(released_run)
    found, point = feedcheck.size(demand_from=run, supply_from=uncached(released_run)), run.points[0]
    assert found.demand_gb_s * 1000 == approx(point.demand_mb_s / point.gpus * 8, rel=1e-4)
    assert found.supply_gb_s * 1000 == approx(run.ceiling_mb_s) and "measured-supply" in codes(found)


@pytest.mark.parametrize("change", [{"complete": False}, {"ceiling_mb_s": None}])
def test_a_run_that_is_incomplete_or_warm_gives_no_supply(released_run, change):
    Path("summary.json").write_text(json.dumps(json.loads((released_run / "summary.json").read_text()) | change))
    Path("timeline.parquet").write_bytes((released_run / "timeline.parquet").read_bytes())
    with pytest.raises(feedcheck.InputError, match="no supply"):
        feedcheck.size(supply_from=".")


def test_capacity_is_met_with_shelves_until_an_array_can_take_no_more():
    """An A90 has 368 TB raw and takes 8 shelves of 736.8 TB, of which 70 % is usable."""
    few, many = (feedcheck.size(server="dgx-h100", servers=4, storage="a90", dataset_size=x) for x in ("3PB", "9PB"))
    assert (few.arrays, few.shelves, few.limited_by) == (1, 6, "capacity")
    assert few.usable_tb == approx((368 + 6 * 736.8) * 0.7) and few.storage_units == 4 + 6 * 2
    assert (many.arrays, many.shelves, many.limited_by) == (3, 18, "capacity")
    assert repr(many).startswith("3 x AFF A90 with 18 shelves for 4 x DGX H100") and "1:6" not in repr(many)


def test_every_array_has_as_many_shelves():
    found = feedcheck.size(server="dgx-h100", servers=48, storage="a90", dataset_size="3PB")
    assert (found.arrays, found.shelves) == (8, 8) and "would fill 2 of the 8 added shelves" in in_full(found)


@pytest.mark.parametrize(
    ("dataset", "arrays", "shelves", "cost"), [("2.1PB", 9, 9, 6.75e6), ("2.5PB", 7, 14, 7e6), ("1PB", 7, 7, 5.25e6)]
)
def test_with_prices_the_cheaper_of_more_arrays_and_more_shelves_is_bought(dataset, arrays, shelves, cost):
    """Speed takes 7 arrays. Each holds 258 TB with the shelf that its price includes, and 773 TB with another."""
    prices = {"storage": {"a1k": {"price": 750_000}}, "shelf": {"ns224": {"price": 250_000}}}
    found = feedcheck.size(server="dgx-h100", servers=50, storage="a1k", dataset_size=dataset, catalog=prices)
    assert (found.arrays, found.shelves, found.storage_cost) == (arrays, shelves, cost)
    assert ("more arrays cost less than 7 with 7 added shelves" in in_full(found)) == (arrays == 9)


@pytest.mark.parametrize(
    ("servers", "nodes", "shelves", "limit"),
    [(2, 4, 1, "the smallest system"), (25, 6, 2, "read bandwidth"), (45, 10, 3, "read bandwidth")],
)
def test_a_system_of_nodes_has_a_smallest_size_a_step_and_shelves_enough_to_read(servers, nodes, shelves, limit):
    found = feedcheck.size(server="dgx-h100", servers=servers, storage="afx-1k")
    assert (found.arrays, found.shelves, found.limited_by) == (nodes, shelves, limit)


def test_a_mixed_cluster_needs_the_sum_of_its_groups():
    alone = [feedcheck.size(server=server).demand_gb_s for server in ("dgx-h100", "dgx-b200")]
    mixed = json.loads(cli("size", "--server", "DGX H100:12, dgx-b200:12", "--storage", "a90", "--json").stdout)
    assert (mixed["servers"], mixed["arrays"], mixed["ratio"]) == (24, math.ceil(12 * sum(alone) / 41.4), "1:4")
    assert [group["demand_gb_s"] for group in mixed["groups"]] == approx(alone)


@pytest.mark.parametrize("server", ["dgx-b200:96", "dgx-b200:95,dgx-b300:1"])
def test_only_the_total_of_arrays_is_rounded_and_the_ratio_stays_whole(server):
    """The servers read about 1,141 GB/s, and an A90 gives 20.7 with a controller down."""
    found = feedcheck.size(server=server, storage="a90", survive="controller")
    assert (found.arrays, found.ratio) == (56, "1:1") and "1:1" not in repr(found)


def test_a_group_has_a_name_and_is_fed_whether_or_not_it_is_owned():
    old = {"server": "dgx-h100", "count": 24, "name": "Hall A", "owned": True}
    found = feedcheck.size(group=[old, {"server": "dgx-b200", "count": 24}], storage="a90")
    assert [(group.name, group.owned) for group in found.groups] == [("Hall A", True), (None, False)]
    assert found.arrays == feedcheck.size(server="dgx-h100:24,dgx-b200:24", storage="a90").arrays
    assert "Hall A: one DGX H100 needs" in repr(found)
    assert feedcheck.size(**found.inputs).to_dict() == found.to_dict()


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"server": "dgx-h100:24,dgx-b200"}, "one count"),
        ({"server": "dgx-h100:24", "servers": 5}, "groups have 24"),
        ({"group": [{"server": "dgx-h100"}]}, "group 1: count is missing"),
        ({"group": [{"count": 2, "reserve": 0}]}, "whole cluster"),
        ({"storage": "a90,a1k", "supply": 5}, "describes one array"),
        ({"storage": "a90,a1kk"}, "Did you mean a1k"),
    ],
)
def test_a_cluster_that_is_given_wrongly_is_refused_with_the_fix(options, said):
    with pytest.raises(feedcheck.InputError, match=said):
        feedcheck.size(**options)


def test_arrays_side_by_side_are_each_a_whole_result():
    options = ("--server", "dgx-h100", "--servers", 48, "--json")
    both = json.loads(cli("size", *options, "--storage", "a90,a1k", "--out", "page.html").stdout)
    alone = [json.loads(cli("size", *options, "--storage", name).stdout) for name in ("a90", "a1k")]
    assert both["alternatives"] == alone and (both["storage"], both["arrays"]) == ("AFF A90", 8)
    assert 'id="alternatives"' in Path("page.html").read_text()


def test_an_array_that_cannot_be_sized_is_left_out_of_a_comparison():
    options = {"server": "dgx-h100", "servers": 48}
    found = feedcheck.size(**options, storage="a400,a90,a1k")
    assert [each.storage for each in found.alternatives] == ["AFF A90", "AFF A1K"] and codes(found)[0] == "not-sized"
    assert "The AFF A400 could not be sized" in repr(found) and "[storage.a400]" in repr(found)
    assert "The AFF A400 could not be sized" in found.report("page.html").read_text()
    with pytest.raises(feedcheck.InputError, match="read_gb_s for the AFF A400"):
        feedcheck.size(**options, storage="a400,a300")


@pytest.mark.parametrize(
    "lines",
    [
        "servers = 2\nstorage = 'a400'",
        "servers = 2\ndata_growth = '10%'",
        "servers = 2\nsupply = 5\nstorage = 'a90,a1k'",
        "servers = 2\ndemand = 1\nserver_rate = 100",
        "servers = 2\nrestore_time = 60",
        "checkpoint = 'llama3-8b'",
    ],
)
def test_a_message_names_a_site_file_only_at_its_start(lines):
    Path("site.toml").write_text(f"{lines}\n[rack]\npower_kw = 35")
    with pytest.raises(feedcheck.InputError) as raised:
        feedcheck.plan("site.toml")
    assert " site.toml: " not in str(raised.value)


def test_shelves_cost_neither_headroom_nor_checkpoint_time():
    job = {"server": "dgx-h100", "servers": 48, "storage": "a90", "workload": "llama3-405b"}
    bare, shelved = feedcheck.size(**job), feedcheck.size(**job, dataset_size="2PB")
    assert (bare.arrays, bare.shelves, shelved.arrays, shelved.shelves) == (5, 0, 5, 5)
    assert (shelved.checkpoint_s, shelved.build_headroom) == (bare.checkpoint_s, bare.build_headroom)


def test_storage_that_will_be_nearly_full_is_said_to_be():
    full, roomy = (
        feedcheck.size(server="dgx-h100", servers=1, storage="a90", dataset_size=x) for x in ("250TB", "200TB")
    )
    assert "will be 97 % full" in repr(full) and "% full" not in repr(roomy)


def test_an_array_of_unknown_capacity_is_still_held_to_its_largest():
    assert size(storage="a220", servers=1, dataset_size="3PB").arrays == 4


@pytest.mark.parametrize(
    ("changes", "arrays"),
    [
        # 160 GB/s of reads and 80 of writes, where an A90 is planned to read 41.4 and to write 13.8.
        ({}, 6),
        ({"servers": 64}, 3),
        ({"servers": 16}, 1),
        ({"survive": "controller"}, 12),
        ({"tier": "Enhanced", "servers": 32}, 5),
        # An array that writes as fast as it reads is held to the reads.
        ({"catalog": {"storage": {"a90": {"write_gb_s": 46}}}}, 4),
        # The DGX H100's lowest tier is 60 and 30 GB/s.
        ({"server": "dgx-h100"}, 3),
        ({"server": "dgx-h100:64,dgx-b200:64", "job": "one"}, 4),
        ({"server": "gb300-nvl72", "servers": 8}, 4),
    ],
)
def test_the_reference_architectures_tier_is_met_in_proportion_to_the_servers(changes, arrays):
    options = {"server": "dgx-b200", "servers": 128, "storage": "a90", "workload": "llama3-8b"} | changes
    found, alone = feedcheck.size(**options), feedcheck.size(**options | {"tier": "none"})
    assert (found.arrays, found.limited_by, found.workload_arrays) == (arrays, "reference architecture", 1)
    assert "The workload alone would need 1 array" in repr(found) and "ten times" not in repr(found)
    assert alone.arrays == 1 and "reference architecture" not in in_full(alone)


def test_the_answer_names_the_servers_that_a_tier_covers_if_those_are_not_all():
    found = feedcheck.size(server="dgx-a100:4,dgx-b200:64", storage="a90", workload="resnet50", demand=0.01)
    assert "reference architecture, in proportion to the 64 x DGX B200." in repr(found)


@pytest.mark.parametrize("storage", ["afx-1k", "wekapod-nitro", "a1k"])
def test_a_ratio_is_said_to_hold_only_as_far_as_it_does(storage):
    options = {"server": "dgx-h100", "storage": storage}
    found = feedcheck.size(**options)
    most, step = found.ratio_holds_to, 2 if storage == "afx-1k" else 1
    at, beyond = (feedcheck.size(**options, servers=x * found.servers_per_storage) for x in (most, most + step))
    assert at.arrays == most and beyond.arrays > most + step and f"Beyond {most} arrays" in repr(found)
    assert size().ratio_holds_to is None


def test_a_tier_that_is_not_published_is_said_to_be_missing_when_it_was_asked_for():
    assert "No enhanced tier is published for the DGX-1" in repr(size(tier="enhanced")) and "tier" not in in_full(
        size()
    )


@pytest.mark.parametrize(
    ("storage", "servers", "healthy", "surviving"), [("wekapod-nitro", 150, 19, 20), ("afx-1k", 30, 6, 8)]
)
def test_a_scale_out_system_survives_a_controller_with_one_more_node(storage, servers, healthy, surviving):
    """An AFX grows by two nodes at a time."""
    options = {"server": "dgx-h100", "servers": servers, "storage": storage}
    assert [feedcheck.size(**options, survive=x).arrays for x in ("none", "controller")] == [healthy, surviving]


def test_the_table_shows_a_spare_node_apart_from_what_a_limit_needs():
    found = feedcheck.size(server="dgx-b200:48", storage="afx-1k", workload="llama3-405b", survive="controller")
    assert "&lt;0.01 + 1 spare" in found._repr_html_() and "7.02 + 1 spare" in in_full(found)


def test_shelves_that_all_nodes_share_are_counted_as_shelves_and_not_as_a_fraction_of_a_node():
    found = feedcheck.size(server="dgx-h100:8", storage="afx-1k", dataset_size="2PB")
    (capacity,) = (limit for limit in found.limits if limit.name == "capacity")
    assert (capacity.arrays, found.shelves) == (None, 8) and "so that takes 8" in capacity.arithmetic


def test_the_smallest_scale_out_system_feeds_fewer_servers_with_a_node_down():
    """Three of its four nodes give 94.5 GB/s."""
    found = feedcheck.size(server="dgx-h100", storage="afx-1k", survive="controller")
    assert (found.arrays, found.ratio) == (4, "1:3") and found.servers * found.demand_gb_s <= 94.5


def test_a_large_system_gives_less_than_the_sum_of_its_arrays():
    """900 GB/s and the reserve take 300 GB/s of rating, and 700 GB/s more at three quarters."""
    small, large = (size(storage=None, supply=10, demand=1, servers=count) for count in (270, 900))
    assert (small.arrays, large.arrays) == (30, math.ceil(30 + 70 / 0.75))
    assert "large system" in in_full(large) and "large system" not in in_full(small)


@pytest.mark.parametrize("workload", [None, "llama3-70b"])
def test_a_given_demand_is_not_turned_into_samples_or_tokens(workload):
    found = feedcheck.size(server="dgx-h100", storage="a90", demand=5.75, workload=workload)
    assert (found.samples_per_s, found.tokens_per_s, found.power_w_per_1000_samples_s) == (None, None, None)
    assert "needs 5.75 GB/s, as given" in repr(found) and not re.search("(samples|tokens)/s", in_full(found))


def test_each_source_says_in_a_sentence_what_it_is_the_source_of():
    groups = [
        {"server": "dgx-h100", "count": 8, "workload": "llama3-70b"},
        {"server": "dgx-b200", "count": 8, "demand": 1},
    ]
    said = in_full(feedcheck.size(group=groups, storage="a90"))
    assert "The rate of a DGX H100 on Llama 3 70B is 8 times one GPU's rate, which is from NVIDIA's results" in said
    assert "The demand of a DGX B200 was given." in said


@pytest.mark.parametrize("storage", ["a90", "a90,a1k"])
def test_the_page_gives_the_customer_no_flag_to_type(storage):
    found = feedcheck.size(server="dgx-b200", servers=2, storage=storage, workload="llama3-70b", dataset_size="248TB")
    page = re.sub(r"<(script|style)>.*?</\1>", "", found.report("page.html").read_text(), flags=re.DOTALL)
    assert "97 %" in page and "--server-rate" in repr(found) and not re.search("--[a-z]", page)


def test_a_limit_that_is_nearly_all_reads_is_not_blamed_on_checkpoints_alone():
    found = feedcheck.size(server="dgx-h100", servers=32, storage="a90", checkpoint="llama3-8b")
    assert repr(found).splitlines()[0].endswith("limited by reads and checkpoint writes")
