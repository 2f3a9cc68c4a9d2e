from feedcheck.analysis.host_differences import all_differences
from feedcheck.base.host_names import fold_names
from feedcheck.runs.environment_record import Host, Link, Machine, Mount


def host(rank, options="vers=3,nconnect=16", type="nfs", mtu=9000, speed_mb_s=12500, driver="580.1", readahead=15360):
    machine = Machine(hostname=f"n{rank}", system="Linux 6.8", cpu="x", cores=8, memory_bytes=1, python="3.12")
    mount = Mount(
        path="/mnt",
        type=type,
        source=f"10.0.0.{rank}:/data",
        options=f"{options},addr=10.0.0.{rank},clientaddr=10.0.1.{rank}",
        read_ahead_kb=readahead,
        link=Link(name=f"eth{rank}", speed_mb_s=speed_mb_s, mtu=mtu),
    )
    return Host(rank=rank, machine=machine.changed(gpu_driver=driver), mount=mount)


def said(hosts):
    return [list(map(str, own)) for own in all_differences(hosts).values()]


def test_only_the_odd_host_differs_and_addresses_do_not_count():
    odd = host(2, "vers=3,sync", mtu=1500, speed_mb_s=3125, driver="570.2", readahead=128)
    assert said([host(0), host(1), odd]) == [
        [],
        [],
        [
            "link speed 25 Gb/s (others: 100 Gb/s)",
            "MTU 1500 (others: 9000)",
            "readahead 128 KiB (others: 15360 KiB)",
            "mount option nconnect not set (others: 16)",
            "mount option sync set (others: not set)",
            "GPU driver 570.2 (others: 580.1)",
        ],
    ]


def test_each_of_two_hosts_differs_from_the_other_and_what_is_unknown_does_not():
    assert said([host(0, speed_mb_s=None), host(1, mtu=1500)]) == [
        ["MTU 9000 (others: 1500)"],
        ["MTU 1500 (others: 9000)"],
    ]


def test_names_are_folded_where_they_can_be():
    assert fold_names(["dgx02", "dgx01", "dgx03", "dgx09"]) == "dgx[01-03,09]"
    assert fold_names([f"rank {n} (a)" for n in range(10)]).endswith("rank 7 (a) and 2 more")
