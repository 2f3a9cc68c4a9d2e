import json
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedcheck
from feedcheck.catalogs import shipped
from tests.sizing.test_topology import cut_off_without
from tests.support import cli

EXAMPLES = shipped("sizing") / "examples"
GROUPS = st.fixed_dictionaries(
    {
        "server": st.sampled_from(["dgx-1", "dgx-2", "dgx-a100", "dgx-h100", "dgx-b200", "dgx-b300", "baidu-4u"]),
        "count": st.integers(1, 70),
        "demand": st.floats(0.2, 9),
    },
    optional={"checkpoint": st.just("llama3-8b"), "owned": st.booleans()},
)
RACKS = st.fixed_dictionaries(
    {
        "units": st.integers(12, 52),
        "power_kw": st.floats(15, 130),
        "cooling_kw": st.floats(15, 130),
        "weight_kg": st.floats(170, 1500),
    },
    optional={"count": st.integers(1, 20), "per_row": st.integers(1, 12)},
)
SITES = st.fixed_dictionaries(
    {
        "group": st.lists(GROUPS, min_size=1, max_size=2),
        "storage": st.sampled_from(["a700s", "a800", "a900", "a90", "a1k", "afx-1k", "wekapod-nitro"]),
        "switch": st.sampled_from([None, "3232c", "9336c-fx2", "sn4600", "sn5600"]),
        "survive": st.sampled_from(["none", "controller"]),
        "dataset_size": st.sampled_from([None, "400TB", "6PB"]),
        "phase_shares": st.lists(st.floats(0, 1), max_size=2),
        "rack": RACKS | st.lists(RACKS, min_size=2, max_size=3),
    }
)
#: Each of the tests below draws other sites.
FEW = settings(max_examples=20)
H100 = {"server": "dgx-h100", "storage": "a90", "rack": {"units": 48, "power_kw": 45}}


def planned(site):
    """Its earlier phases are given as shares of its servers. If it has too few racks, it gets those that are asked."""
    options = {key: value for key, value in site.items() if key != "phase_shares"}
    ends = {int(share * sum(group["count"] for group in site["group"])) for share in site["phase_shares"]}
    ends = {end for end in ends if end >= sum(group["count"] for group in site["group"] if group.get("owned"))}
    try:
        return feedcheck.plan(**options, phases=sorted(ends - {0}))
    except feedcheck.InputError as error:
        kinds = [dict(kind) for kind in kinds_of(site)]
        for number, count in re.findall(r'(?:"kind (\d)"|\[rack\]) count is \d+, and ([\d,]+) would do', str(error)):
            kinds[int(number or 1) - 1]["count"] = count
        return feedcheck.plan(**options | {"rack": kinds}, phases=sorted(ends - {0}))


def kinds_of(site):
    return site["rack"] if isinstance(site["rack"], list) else [site["rack"]]


def devices_of(plan, *roles):
    return [device for rack in plan.racks for device in rack.devices if not roles or device.role in roles]


def servers_in(rack):
    return sum(device.role == "server" for device in rack.devices)


def test_wp_7267_is_wired_as_published():
    plan = json.loads(cli("plan", EXAMPLES / "wp-7267.toml", "--json").stdout)
    links = Counter((cable["kind"], cable["b_device"][-1]) for cable in plan["cables"])
    assert [links[kind, side] for kind in ("server", "storage") for side in "ab"] == [10, 10, 4, 4]
    assert 2 <= links["inter-switch", "b"] <= 4
    controllers = Counter((x["a_port"][0], x["b_device"]) for x in plan["cables"] if x["kind"] == "storage")
    assert list(controllers.values()) == [2] * 4


@pytest.mark.parametrize(("power_kw", "most"), [(30, 10), (15, 5)])
def test_baidus_nodes_go_ten_to_a_rack_and_fewer_with_less_power(power_kw, most):
    plan = feedcheck.plan(EXAMPLES / "baidu.toml", rack={"power_kw": power_kw})
    assert {servers_in(rack) for rack in plan.racks} - {0} == {most}


def test_a_site_too_large_for_one_pair_of_switches_buys_the_dataset_once():
    plan = feedcheck.plan(**H100, servers=90, dataset_size="1.4PB", switch="sn4600")
    assert (plan.arrays, plan.shelves, plan.fabric.topology) == (plan.sizing.arrays, 0, "leaf-spine")
    assert f"oversubscription is at most {plan.fabric.oversubscription:.3g}:1" in repr(plan)
    last = plan.growth[-1]
    assert (last.servers, last.arrays, last.racks) == (90, plan.arrays, len(plan.racks))


@FEW
@given(SITES)
def test_no_rack_is_over_a_limit_nothing_overlaps_and_what_is_redundant_stands_apart(site):
    plan = planned(site)
    asked = dict(zip((kind.name for kind in plan.rack_kinds), kinds_of(site), strict=True))
    assert all(sum(rack.kind == x.name for rack in plan.racks) <= x.count for x in plan.rack_kinds if x.count)
    assert len({(rack.row, rack.column) for rack in plan.racks}) == len(plan.racks)
    assert len({(rack.row, rack.kind) for rack in plan.racks}) == plan.racks[-1].row
    assert sum(map(servers_in, plan.racks)) == sum(group["count"] for group in site["group"])
    for rack in plan.racks:
        limits = asked[rack.kind]
        assert sum(x.power_w for x in rack.devices) <= min(limits["power_kw"], limits["cooling_kw"]) * 1000 + 1e-3
        assert sum(x.weight_kg for x in rack.devices) <= limits["weight_kg"] + 1e-3
        taken = [unit for x in rack.devices for unit in range(x.position, x.position + x.units)]
        assert len(taken) == len(set(taken)) and min(taken) >= 1 and max(taken) <= limits["units"]
        assert all(low.weight_kg >= high.weight_kg for low, high in pairwise(rack.devices))
        names, clusters = {x.name for x in rack.devices}, plan.sizing.clusters or 1
        if len(plan.racks) > 1:
            assert not any(name.endswith("-a") and name[:-1] + "b" in names for name in names)
            for phase in plan.phases:
                arrays = sum(x.role == "storage" and x.phase <= phase.number for x in rack.devices)
                assert arrays <= (phase.arrays + clusters) / 2


@FEW
@given(SITES)
def test_in_every_phase_each_server_reaches_each_array_without_any_one_switch(site):
    plan = planned(site)
    for phase in plan.phases:
        ends = [x.name for x in devices_of(plan, "server", "storage") if x.phase <= phase.number]
        data = (x for x in plan.cables if x.kind in ("server", "storage", "inter-switch") and x.phase <= phase.number)
        links = {(cable.a_device, cable.b_device) for cable in data}
        assert not any(cut_off_without(switch.name, links, ends) for switch in devices_of(plan, "switch"))


@FEW
@given(SITES)
def test_no_port_is_used_twice_and_every_device_is_managed(site):
    plan = planned(site)
    ends = [end for x in plan.cables for end in ((x.a_device, x.a_port), (x.b_device, x.b_port))]
    split = Counter((x.b_device, x.breakout_port, x.legs) for x in plan.cables if x.breakout_port)
    assert len(ends) == len(set(ends)) and not {(device, port) for device, port, _ in split} & set(ends)
    assert all(used <= legs for (_, _, legs), used in split.items())
    switches = {x.name: feedcheck.catalog(x.model).switches[0]["ports"] for x in devices_of(plan, "switch")[:3]}
    assert all(
        int(re.search(r"(?:swp|1/)(\d+)", port)[1]) <= switches[name]
        for name, port in ends
        if name in switches and port[-1] != "0"
    )
    assert len({x.name for x in devices_of(plan)}) == len(devices_of(plan))
    managed = {cable.a_device for cable in plan.cables if cable.kind == "management"}
    assert managed == {x.name for x in devices_of(plan, "server", "storage", "switch", "cluster-switch")}
    assert {x.name for x in devices_of(plan, "shelf")} <= {cable.a_device for cable in plan.cables}


@FEW
@given(SITES)
def test_with_any_one_feed_down_each_device_has_the_supplies_it_needs_and_no_pdu_is_overloaded(site):
    plan, needed = planned(site), {"DGX A100": 3, "DGX H100": 4, "DGX B200": 5, "DGX B300": 6}
    cords = {device.name: [] for device in devices_of(plan)}
    for cord in plan.power_cords:
        cords[cord.device].append(cord.pdu)
    largest_pdu_kw = max(float(line.item.split()[1]) for line in plan.materials if line.item.startswith("PDU"))
    for rack in plan.racks:
        most_kw = 0
        for down in rack.pdus:
            loads_kw = Counter()
            for device in rack.devices:
                live = [pdu for pdu in cords[device.name] if pdu != down]
                assert len(live) >= needed.get(device.model, 1) and set(live) <= set(rack.pdus)
                for pdu in live:
                    loads_kw[pdu] += device.power_w / len(live) / 1000
            most_kw = max(most_kw, *loads_kw.values())
        assert rack.feed_kw_one_down == pytest.approx(most_kw) and most_kw <= largest_pdu_kw + 1e-6
    assert all(warning.code != "power-feeds" for warning in plan.warnings)


@FEW
@given(SITES)
def test_the_bill_is_what_is_racked_and_cabled_and_phases_only_add(site):
    plan = planned(site)
    for phase in plan.phases:
        bought = Counter()
        for line in plan.materials:
            key = (
                line.item
                if line.kind not in ("cable", "rack", "power")
                else line.item[:3]
                if line.kind == "power"
                else line.kind
            )
            bought[key] += sum(line.by_phase[: phase.number])
        cables = {(x.b_device, x.breakout_port or x.b_port) for x in plan.cables if x.phase <= phase.number}
        racks = [rack for rack in plan.racks if any(x.phase <= phase.number for x in rack.devices)]
        devices = [x for x in devices_of(plan) if x.phase <= phase.number]
        others = {"cable": len(cables), "rack": len(racks), "pow": sum(x.psus for x in devices)}
        others["PDU"] = sum(rack.feeds for rack in racks)
        assert +bought == Counter(x.model for x in devices if not x.owned) + Counter(others)
        assert sum(x.role == "server" for x in devices) == phase.servers
    assert all(min(line.by_phase) >= 0 and sum(line.by_phase) == line.quantity for line in plan.materials)


@FEW
@given(SITES)
def test_each_phase_has_the_arrays_that_size_gives_with_equal_shelves_and_room_for_the_data(site):
    plan = planned(site)
    options = {key: site[key] for key in ("storage", "switch", "survive", "dataset_size")}
    for phase in plan.phases:
        first, *rest = sorted(site["group"], key=lambda group: not group.get("owned"))
        counts = (min(phase.servers, first["count"]), phase.servers - first["count"])
        groups = [group | {"count": count} for group, count in zip([first, *rest], counts, strict=False) if count > 0]
        sized = feedcheck.size(**options, group=groups)
        assert phase.arrays >= sized.arrays and (phase.usable_tb or 0) >= (sized.stored_tb or 0)
        assert phase.arrays == sized.arrays or "early-arrays" in [warning.code for warning in plan.warnings]
        shelves = {x.name for x in devices_of(plan, "shelf") if x.phase <= phase.number}
        links = Counter(x.b_device for x in plan.cables if x.kind == "shelf" and x.a_device in shelves)
        assert len({links[x.name] for x in devices_of(plan, "storage") if x.phase <= phase.number}) == 1
    assert plan.arrays == sized.arrays and (plan.shelves == sized.shelves or site["storage"] == "afx-1k")


@FEW
@given(SITES, st.integers(1, 40), st.sampled_from(["400TB", "6PB", "9PB"]))
def test_no_added_server_or_data_lowers_the_arrays_that_a_plan_buys(site, servers, data):
    *others, last = site["group"]
    more = {"group": [*others, last | {"count": last["count"] + servers}]}
    more["dataset_size"] = "9PB" if site["dataset_size"] == "6PB" else data
    assert planned(site | more).arrays >= planned(site).arrays


def test_a_first_phase_buys_arrays_early_and_not_shelves_that_the_finished_site_would_not_need():
    # An AFF A90 holds 258 TB without shelves, so the data fills eight.
    plan = feedcheck.plan(**H100, phases=[12, 96], dataset_size="2 PB")
    assert [(x.arrays, x.shelves) for x in plan.phases] == [(8, 0), (plan.sizing.arrays, 0)]


def test_the_uplinks_carry_the_tier_where_the_workload_needs_less():
    plan = feedcheck.plan(**H100, servers=128, demand=0.01, tier="enhanced", switch="sn4600")
    leaves = {cable.b_device for cable in plan.cables if cable.kind == "server" and cable.b_device.endswith("-a")}
    up = (x for x in plan.cables if x.kind == "inter-switch" and x.a_device in leaves)
    # NVIDIA asks for 500 GB/s for four units of 32 DGX H100.
    assert sum(cable.gbit_s for cable in up) / 8 * 0.95 >= 500


def test_the_first_phase_has_uplinks_for_the_whole_checkpoint_that_its_few_servers_write():
    job = {"server": "dgx-b200", "workload": "llama3-405b", "checkpoint_time": 30, "switch": "sn4600"}
    plan = feedcheck.plan(**H100 | job, phases=[16, 512])
    leaves = {cable.b_device for cable in plan.cables if cable.kind == "server" and cable.phase == 1}
    up = (x for x in plan.cables if x.kind == "inter-switch" and x.a_device in leaves and x.a_device.endswith("-a"))
    assert sum(cable.gbit_s for cable in up) / 8 * 0.95 >= 5682.5 / 30


def test_no_phase_begins_a_cluster_that_is_smaller_than_is_sold():
    plan = feedcheck.plan(**H100 | {"storage": "afx-1k"}, demand=5, supply=6, tier="none", phases=[34, 36])
    assert [phase.arrays for phase in plan.phases] == [32, 36] and plan.sizing.arrays == 36


@pytest.mark.bench
def test_five_thousand_servers_get_a_third_tier():
    """They need 756.1 arrays at their full rate. In a cluster of 12, an A90 gives 88.6 % of that."""
    plan = feedcheck.plan(**H100, servers=5000)
    assert plan.arrays == 854 and {x.tier for x in devices_of(plan, "switch")} == {"leaf", "spine", "super-spine"}


def test_a_system_that_is_a_whole_rack_stands_alone_in_its_own():
    groups = [{"server": "gb200-nvl72", "count": 2, "workload": "llama3-405b"}, {"server": "dgx-b200", "count": 3}]
    plan = feedcheck.plan(group=groups, storage="afx-1k", max_time_lost=1, rack={"power_kw": 130})
    assert [(rack.units, len(rack.devices)) for rack in plan.racks if rack.supplied] == [(48, 1), (48, 1)]
    assert Counter(x.role for x in devices_of(plan)).items() >= {"storage": 4, "shelf": 1, "cluster-switch": 2}.items()
    with pytest.raises(feedcheck.InputError, match="power_kw is 45, and one GB200 NVL72 needs 120"):
        feedcheck.plan(group=groups, storage="afx-1k", rack={"power_kw": 45})


def test_groups_find_their_files_beside_the_site_and_take_what_they_leave_out_from_it():
    Path("sites").mkdir()
    Path("sites/own.toml").write_text('gpu_rate = 100\nsample_bytes = "1 MB"')
    groups = '[[Group]]\nCount = 2\nworkload = "own.toml"\n[[Group]]\nservers = 3\nserver = "dgx-a100"'
    Path("sites/site.toml").write_text(f'server = "dgx-1"\nstorage = "a90"\ndemand = 2\nrack.power_kw = 30\n{groups}')
    plan = feedcheck.plan("sites/site.toml")
    assert [(x.server, x.servers, x.demand_gb_s) for x in plan.sizing.groups] == [("DGX-1", 2, 0.8), ("DGX A100", 3, 2)]
    assert feedcheck.plan(**plan.to_dict()["inputs"]).racks == plan.racks


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("power_kw = 30", "power_kw = 3", "power_kw is 3, and one DGX-1 needs 3.5"),
        ("units = 42", "units = 3", "units is 3, and one AFF A800 needs 4"),
        ("servers = 5", "servers = 5001", "over the limit of 5,000"),
        ("servers = 5", "servrs = 5", "Did you mean servers"),
        ("power_kw = 30", "power_wk = 30", "Did you mean power_kw"),
        ("power_kw = 30", "power_kw = 30\nreserve = 0.2", r"Move it above \[rack\]"),
        ("servers = 5", 'servers = 5\ntopology = "pods"', "no longer a setting.*Delete the line"),
        ("servers = 5", "servers = 5\nphases = [4, 2]", "does not rise"),
        ("servers = 5", "servers = 5\nphases = [4, 9]", "the site has 5 servers"),
        ("servers = 5", "servers = 5\nowned = true", r"owned is a setting of a \[\[group"),
        ("power_kw = 30", "", "power_kw is missing"),
        ("power_kw = 30", "power_kw = 8\ncount = 2", r"does not fit into 2 racks: \[rack\] count is 2, and 3 would do"),
        ("[rack]", '[[rack]]\nname = "A"\npower_kw = 9\n[[rack]]\nname = "a"', "2: name 'a' is an earlier kind's"),
        ("[rack]", "[[rack]]\ncount = 4\n[[rack]]", "1: power_kw is missing"),
        ("[rack]", '[[group]]\ncount = 5\nrack = "ari"\n[rack]\nname = "air"', "group 1: rack: .*Did you mean air"),
        ("servers = 5", "", "servers is missing"),
        ("servers = 5", "servers = 5\ndemand = 90", "server links"),
        ('storage = "a800"', "", "storage is missing"),
    ],
)
def test_a_site_that_cannot_be_built_or_read_names_the_limit_or_the_key(old, new, said):
    Path("site.toml").write_text((EXAMPLES / "wp-7267.toml").read_text().replace(old, new))
    with pytest.raises(feedcheck.InputError, match=f"^site.toml: .*{said}"):
        feedcheck.plan("site.toml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_site_as_windows_saves_it_gives_the_same_plan(encoding):
    clean = EXAMPLES / "wp-7267.toml"
    Path("site.toml").write_bytes(clean.read_text().upper().replace("\n", "\r\n").encode(encoding))
    assert feedcheck.plan("site.toml").to_dict() == feedcheck.plan(clean).to_dict()


@pytest.mark.parametrize("sign", ":=")
def test_servers_that_are_counted_by_kind_can_come_in_phases(sign):
    plan = feedcheck.plan(server=f"dgx-h100{sign}4,dgx-b200{sign}4", phases=[4], storage="a90", rack={"power_kw": 40})
    assert plan.to_dict()["phases"][-1]["servers"] == 8


@pytest.mark.parametrize(("phases", "copies"), [([48, 96], True), ([24, 48], False)])
def test_a_phase_that_adds_a_cluster_says_how_much_data_must_be_copied(phases, copies):
    """Six of these servers take one array, and a cluster holds twelve."""
    site = {"server": "dgx-h100", "storage": "a90", "workload": "resnet50", "dataset_size": "1 PB"}
    said = repr(feedcheck.plan(**site, phases=phases, rack={"power_kw": 45}))
    assert ("Phase 2 adds 1 cluster, which must hold 50 % of the data. That part must be copied" in said) == copies
