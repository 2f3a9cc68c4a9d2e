from feedcheck.storage.links import describe_link, link_to
from feedcheck.storage.mounts import mount_of

MOUNTINFO = r"""29 20 0:29 / /mnt/hidden/old rw - nfs filer:/old rw,vers=3
20 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw
30 20 0:30 / /mnt/my\040data rw - autofs systemd-1 rw,fd=5
31 30 0:31 / /mnt/my\040data ro,relatime shared:9 - nfs4 filer:/vol rw,vers=4.1,hard
32 20 0:32 / /mnt/hidden rw - tmpfs none rw
"""


def test_a_path_belongs_to_the_topmost_mount_above_it():
    mount = mount_of("/mnt/my data/train", MOUNTINFO)
    assert (mount.path, mount.type, mount.options) == ("/mnt/my data", "nfs4", "ro,relatime,vers=4.1,hard")
    assert mount_of("/mnt/my database", MOUNTINFO).path == "/"


def test_a_mount_hides_an_older_one_deeper_down():
    assert mount_of("/mnt/hidden/old/train", MOUNTINFO).type == "tmpfs"


def test_the_loopback_is_found_by_its_address_and_has_no_speed():
    link = link_to("127.0.0.1")
    assert (link.name, link.speed_mb_s) == ("lo", None)
    assert link_to("not an address") is None


def test_a_bond_has_its_members_speed_and_their_rdma(tmp_path):
    bond = tmp_path / "bond0"
    for port in ("lower_a", "lower_b"):
        (bond / port / "device" / "infiniband").mkdir(parents=True)
        (bond / port / "speed").write_text("100000\n")
    (bond / "speed").write_text("200000\n")
    link = describe_link(bond)
    assert (link.speed_mb_s, link.members, link.rdma, link.mtu) == (25_000, 2, True, None)
