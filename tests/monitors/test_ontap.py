import json
from pathlib import Path

import pytest
from pytest import approx

import feedcheck
from feedcheck.monitors.ontap import OntapMonitor, totals_in
from feedcheck.monitors.ontap.client import ArrayTrouble, OntapClient
from feedcheck.monitors.ontap.figures import Poll, array_of
from tests.brief import run_briefly
from tests.rigs.fake_ontap import PASSWORD, USER, fake_ontap
from tests.support import cli, files_in, wait_until


@pytest.fixture
def array(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ONTAP_USERNAME", USER)
    monkeypatch.setenv("ONTAP_PASSWORD", PASSWORD)
    with fake_ontap(tmp_path_factory.mktemp("tls")) as server:
        yield server


def test_the_arrays_side_lies_on_the_runs_time_axis_and_the_password_nowhere(array, in_ram):
    ontap = ["--ontap", array.url, "--volume", "train", "--ontap-ca", array.ca]
    done = cli("run", in_ram, "--gpus", 1, "--gpu-rate", 200, "--duration", 3, "--out", "out", "--json", *ontap)
    run = json.loads(done.stdout)
    assert (run["array"]["read_mb_s"], run["array"]["read_latency_ms"]) == approx((100, 0.4))
    assert [part["share"] for part in run["array"]["constituents"]] == approx([0.7, 0.1, 0.1, 0.1])
    assert "uneven-constituents" in [warning["code"] for warning in run["warnings"]]
    measured = [row["array_read_mb_s"] for row in feedcheck.load("out").timeline().to_pylist() if row["measured"]]
    assert measured and measured == approx([100] * len(measured))
    assert "train__0004" in Path("out/report.html").read_text()
    assert PASSWORD not in done.stdout + done.stderr
    assert not any(PASSWORD.encode() in path.read_bytes() for path in files_in("out"))


def test_an_array_that_is_gone_is_only_a_warning(array, few_shards):
    array.shutdown()
    array.socket.close()
    run = run_briefly(few_shards, gpus=1, gpu_rate=200, duration=0.5, ontap=array.url, volume="train")
    assert run.complete and run.array.read_mb_s is None
    assert any("could not be reached" in warning.message for warning in run.warnings)


@pytest.mark.parametrize(
    ("password", "trusted", "volume", "said", "requests"),
    [
        ("wrong", True, "train", "401", 1),
        (PASSWORD, False, "train", "--ontap-ca", 0),
        (PASSWORD, True, "x", "no volume", 1),
    ],
)
def test_what_cannot_get_better_is_asked_only_once(array, monkeypatch, password, trusted, volume, said, requests):
    monkeypatch.setenv("ONTAP_PASSWORD", password)
    monitor = OntapMonitor(OntapClient(array.url, array.ca if trusted else None), volume)
    monitor.start()
    wait_until(lambda: monitor.trouble)
    monitor.close()
    assert said in monitor.trouble and len(array.requests) == requests


def test_a_factory_certificate_can_be_pinned_and_no_other_gets_the_login(array, tmp_path):
    with fake_ontap(tmp_path, "DNS:cluster1") as factory:
        with pytest.raises(ArrayTrouble, match="neither holds nor verifies"):
            OntapClient(factory.url, array.ca).volumes(name="train")
        assert not factory.requests
        assert [each["name"] for each in OntapClient(factory.url, factory.ca).volumes(name="train")] == ["train"]
        as_printed = "Public Key Certificate: " + Path(factory.ca).read_text().replace("\n", "\n" + 24 * " ")
        Path("pasted.pem").write_text(as_printed)
        assert len(OntapClient(factory.url, "pasted.pem").volumes(name="train")) == 1


def test_partial_repeated_and_reset_readings_make_no_false_rate():
    def poll(second, megabytes, status="ok"):
        counts = {name: {"read": megabytes * 1e6} for name in ("throughput_raw", "iops_raw", "latency_raw")}
        statistics = {"status": status, "timestamp": f"2026-01-01T00:00:{second:02}Z", **counts}
        return Poll(second, totals_in({"statistics": statistics}), {})

    polls = [
        poll(0, 1000),
        poll(0, 1000),
        poll(5, 7, "partial_no_data"),
        poll(7, 0),
        poll(10, 1500),
        poll(20, 100),
        poll(30, 600),
    ]
    assert array_of("host", "train", [*polls, Poll(40, totals_in({}), {})]).read_mb_s == 50


@pytest.mark.parametrize(
    "url", [f"https://{USER}:{PASSWORD}@127.0.0.1", f"{USER}:{PASSWORD}@127.0.0.1", "http://127.0.0.1"]
)
def test_an_address_that_would_expose_the_login_is_refused_without_echoing_it(url):
    with pytest.raises(feedcheck.InputError) as caught:
        feedcheck.run("data", ontap=url, volume="train")
    assert "--ontap" in str(caught.value) and PASSWORD not in str(caught.value)
