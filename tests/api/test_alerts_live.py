"""The whole way from slower storage to an alert: the shipped spec and rules, node_exporter and Prometheus."""

import json
import re
import shutil
import socket
import subprocess
import urllib.parse
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path

import pytest

from tests.rigs.contract import nightly_spec
from tests.rigs.prometheus import program
from tests.rigs.slow_storage import as_nobody
from tests.support import cli, wait_until

MONITORING = Path(__file__).parents[2] / "pipelines" / "monitoring"


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10) as response:
        return response.read()


@contextmanager
def serving(command, ready_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"

    def is_ready():
        with suppress(OSError):
            return get(f"http://{address}{ready_path}")

    with subprocess.Popen([*command, f"--web.listen-address={address}"], stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(is_ready)
            yield address
        finally:
            server.terminate()


@pytest.fixture
def query(slow_storage):
    """Asks a Prometheus that has the shipped rules, and scrapes the files in `collector`."""
    Path("collector").mkdir()
    textfile = ["--collector.disable-defaults", "--collector.textfile", "--collector.textfile.directory=collector"]
    shutil.copy(program("prometheus-node-exporter"), "exporter")  # The user nobody cannot reach the cache.
    with ExitStack() as stack:
        exporter = stack.enter_context(serving(as_nobody(["./exporter", *textfile]), "/metrics"))
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(MONITORING / "alerts.yml")],
            "scrape_configs": [{"job_name": "node", "static_configs": [{"targets": [exporter]}]}],
        }
        Path("prometheus.yml").write_text(json.dumps(config))
        # Debian's build would otherwise keep its data in /var/lib/prometheus.
        command = [program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        address = stack.enter_context(serving(command, "/-/ready"))

        def ask(promql):
            answer = json.loads(get(f"http://{address}/api/v1/query?query={urllib.parse.quote(promql)}"))
            return [each["metric"] for each in answer["data"]["result"]]

        yield ask


@contextmanager
def bound(folder, place):
    """Each mount of the rig has a new path, where real storage keeps its own."""
    subprocess.run(["mount", "--bind", folder, place], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "-l", place], check=True)


@pytest.mark.bench
def test_prometheus_fires_the_shipped_alerts_once_the_storage_is_a_fifth_slower(query, slow_storage, store):
    (mount := Path("mnt").absolute()).mkdir()
    Path("nightly.toml").write_text(nightly_spec(mount))

    def night(number, mb_s):
        baseline = ["--baseline", "runs/0"] if number else []
        with slow_storage(store, mb_s, write_rate=mb_s / 2) as storage, bound(storage.path, mount):
            done = cli("accept", "nightly.toml", "--out", f"runs/{number}", "--metrics", "collector/a.prom", *baseline)
        # Each night needs a few scrapes, and the rules their turn after those.
        started = re.search(r"^feedcheck_start_timestamp_seconds\S+ (.+)", Path("collector/a.prom").read_text(), re.M)[
            1
        ]
        ended = f"feedcheck_running == 0 and feedcheck_start_timestamp_seconds == {started}"
        wait_until(lambda: query(f"count_over_time(({ended})[1m:1s]) >= 3"), 30)
        return done

    def fired():
        alerts = query('last_over_time(ALERTS{alertstate="firing"}[1h])')
        return {(each["alertname"], each.get("check")) for each in alerts}

    for number in range(3):
        done = night(number, 60)
        assert done.returncode == 0, done.stdout + done.stderr
    Path("collector/b.prom").write_text(Path("collector/a.prom").read_text().replace('test="a"', 'test="b"'))
    wait_until(lambda: len(query('feedcheck_outcome{outcome="passed"} == 1')) == 2, 30)
    assert not fired() and not query("node_textfile_scrape_error == 1")

    done = night(3, 48)
    assert done.returncode == 1, done.stdout + done.stderr
    expected = set(product(["FeedcheckFailed", "FeedcheckSlower"], ["Writes", "Reads"]))
    wait_until(lambda: fired() >= expected, 30)
    assert fired() == expected
    assert cli("history", "runs").stdout.startswith("SLOWER: ")
    panels = {x["title"]: x for x in json.loads((MONITORING / "grafana-dashboard.json").read_text())["panels"]}
    for title in ("Latest outcome", "Checks that did not pass", "Throughput"):
        assert query(re.sub(r"\$\w+", ".*", panels[title]["targets"][0]["expr"]))
