"""The network as a pure function, on switches so small that few servers need every tier."""

from collections import Counter, defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st

from feedcheck.sizing.planning.parts import SwitchShape
from feedcheck.sizing.planning.topology import Endpoint, topology_of


def endpoints(kind, count, ports, gbit_s, peak_gb_s):
    names = tuple(f"p{number}" for number in range(ports))
    return [Endpoint(f"{kind}{number}", kind, names, gbit_s, peak_gb_s, near=number / count) for number in range(count)]


def cut_off_without(down, links, ends):
    """The servers and arrays that one switch does not reach through the other switches."""
    neighbours = defaultdict(set)
    for a, b in links:
        if down not in (a, b):
            neighbours[a].add(b)
            neighbours[b].add(a)
    fewest = set(ends)
    # Each server must have a switch from which all arrays are reached, and a lone pair has two such switches.
    for start in neighbours[ends[0]]:
        seen, todo = {start}, [start]
        while todo:
            new = neighbours[todo.pop()] - seen
            seen |= new
            todo += new.difference(ends)
        fewest = min(fewest, set(ends) - seen, key=len)
    return fewest


@settings(max_examples=30)
@given(
    st.integers(1, 100),
    st.integers(1, 30),
    st.sampled_from([8, 12, 16]),
    st.sampled_from([100, 400]),
    st.floats(0.1, 12),
)
def test_all_are_joined_without_any_one_switch_and_the_uplinks_carry_the_traffic(servers, arrays, ports, gbit_s, peak):
    ends = endpoints("server", servers, 2, 100, peak) + endpoints("storage", arrays, 4, 100, 20)
    found = topology_of(ends, SwitchShape(ports, gbit_s, breakout_legs=4), between=2, kept_free=0)
    links, names = {(x.a.device, x.b.device) for x in found.wires}, [end.name for end in ends]
    for switch in found.switches:
        assert not cut_off_without(switch.name, links, names)
    sockets = [socket for wire in found.wires for socket in (wire.a, wire.b)]
    assert len(set(sockets)) == len(sockets)
    tiers = {switch.name: switch.tier for switch in found.switches}
    assert all(
        1 <= int((x.breakout_port or x.port).removeprefix("port")) <= ports for x in sockets if x.device in tiers
    )
    carried, up = Counter(), Counter(wire.a.device for wire in found.wires if wire.kind == "inter-switch")
    for end, leaf in (link for link in links if link[0] not in tiers):
        carried[leaf] += min(peak, 11.875) if end.startswith("server") else 20
    assert len(tiers) == 2 or all(up[leaf] * gbit_s / 8 * 0.95 >= gb_s - 1e-6 for leaf, gb_s in carried.items())


def test_netapps_superpod_has_its_own_leaves_for_servers_and_for_arrays_and_two_spines():
    ends = endpoints("server", 100, 2, 400, 5.75) + endpoints("storage", 16, 8, 200, 46)
    found = topology_of(ends, SwitchShape(64, 800, breakout_legs=4), between=4, kept_free=0)
    assert Counter(switch.tier for switch in found.switches) == {"leaf": 4, "spine": 2}
    assert {(wire.kind, wire.b.legs) for wire in found.wires} == {("server", 2), ("storage", 4), ("inter-switch", 1)}
    # 50 ports down, and 575 GB/s takes 7 links up, which two spines make 8.
    assert found.oversubscription == 50 / 8
