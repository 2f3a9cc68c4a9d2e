"""No Kubernetes runs here, so this checks what the MPIJob asks for, and that the image's files agree with it."""

from fnmatch import fnmatchcase

import pytest
import yaml

from feedcheck.catalogs import shipped

LAUNCH = shipped("pipelines") / "launch"
(JOB,) = yaml.safe_load_all((LAUNCH / "mpijob.yaml").read_text())
ROLES = JOB["spec"]["mpiReplicaSpecs"]
LAUNCHER, WORKER = (ROLES[role]["template"]["spec"] for role in ("Launcher", "Worker"))


def claims_of(pod):
    return {x["name"]: x["persistentVolumeClaim"] for x in pod["volumes"] if "persistentVolumeClaim" in x}


def test_only_the_workers_mount_the_data_and_none_can_change_it():
    assert claims_of(WORKER) == {"data": {"claimName": "feedcheck-data", "readOnly": True}}
    assert claims_of(LAUNCHER) == {"results": {"claimName": "feedcheck-results"}}
    (container,) = WORKER["containers"]
    assert all(mount["readOnly"] for mount in container["volumeMounts"] if mount["name"] == "data")
    assert WORKER["securityContext"] == {"runAsUser": 1000} and "initContainers" not in WORKER


def test_a_failed_test_is_not_tried_again():
    assert JOB["spec"]["runPolicy"]["backoffLimit"] == 0
    assert [role["restartPolicy"] for role in ROLES.values()] == ["Never", "Never"]


def test_no_two_workers_share_a_node():
    (rule,) = WORKER["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert rule["topologyKey"] == "kubernetes.io/hostname"
    assert rule["labelSelector"]["matchLabels"] == ROLES["Worker"]["template"]["metadata"]["labels"]


@pytest.mark.parametrize(
    ("host", "is_pod"),
    [
        ("feedcheck-worker-0.feedcheck.default.svc", True),
        ("feedcheck-worker-12.feedcheck.default.svc.cluster.local", True),
        ("gpu-worker-01", False),
        ("gpu-worker-01.example.com", False),
    ],
)
def test_the_image_skips_the_check_of_a_host_key_only_for_pods(host, is_pod):
    (patterns,) = (
        line.split()[1:] for line in (LAUNCH / "ssh_config").read_text().splitlines() if line.startswith("Host ")
    )
    assert any(fnmatchcase(host, each) for each in patterns) == is_pod


def test_the_image_has_the_user_the_port_and_the_key_that_the_pods_use():
    image, server, client = ((LAUNCH / name).read_text() for name in ("Dockerfile", "sshd_config", "ssh_config"))
    (container,) = WORKER["containers"]
    assert "openssh-server" in image and "useradd --create-home --uid 1000 feedcheck" in image
    assert f"sshd_config {container['command'][-1]}" in image
    assert f"HostKey {JOB['spec']['sshAuthMountPath']}/id_rsa" in server
    assert all(f"Port {container['readinessProbe']['tcpSocket']['port']}" in each for each in (server, client))
