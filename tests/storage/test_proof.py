import pytest

from feedcheck.storage.proof import ArrivalCount, DeviceCount, NoProof, ServerCount, joint_proof

IN_RAM = NoProof("it may be served from RAM")


@pytest.mark.parametrize("most_files", [DeviceCount(), ArrivalCount()])
def test_a_second_mount_that_may_be_ram_leaves_nothing_proven(most_files):
    assert joint_proof([most_files, IN_RAM], mirrored=False).obstacle == IN_RAM.obstacle


def test_a_servers_count_holds_beside_any_other_mount():
    assert not joint_proof([ServerCount(fs_cache=False), IN_RAM], mirrored=False).obstacle
