"""However a log is damaged, it gives readings that make sense, or an InputError."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedcheck.base.errors import InputError
from feedcheck.base.options import fill
from feedcheck.experiments.logs.correlating import read_read_log
from feedcheck.experiments.logs.gpu_logs import read_gpu_log
from feedcheck.experiments.logs.prometheus import PrometheusClient, gpus_from, reads_from
from feedcheck.experiments.logs.readings import GpuLog, LoggedValues
from feedcheck.experiments.logs.settings import LogSettings
from tests.damage import damaged, seeded
from tests.experiments.logs.made import START
from tests.experiments.logs.test_files import GPU_LOGS, READ_LOGS

GPUS = GpuLog(source="", utilization={"0": LoggedValues.of(START.timestamp() + np.arange(70), np.ones(70))})


def settings_for(text, options):
    Path("log").write_text(text)
    return fill(LogSettings, {"gpu_log": "log", "read_log": "log", **options})


def assert_are_sound(all_readings, most):
    for readings in all_readings:
        assert np.all(np.diff(readings.times_s) > 0) and np.all(np.isfinite(readings.times_s))
        assert np.all((readings.values >= 0) & (readings.values <= most))


@pytest.mark.parametrize("kind", [kind for kind, (text, _) in GPU_LOGS.items() if isinstance(text, str)])
@seeded
@given(st.data())
def test_a_damaged_gpu_log(kind, data):
    text, options = GPU_LOGS[kind]
    with suppress(InputError):
        assert_are_sound(read_gpu_log(settings_for(data.draw(damaged(text[:1500])), options)).utilization.values(), 1)


@pytest.mark.parametrize("kind", READ_LOGS)
@seeded
@given(st.data())
def test_a_damaged_read_log(kind, data):
    text, options = READ_LOGS[kind]
    with suppress(InputError):
        columns = read_read_log(settings_for(data.draw(damaged(text[:3000])), options), GPUS).columns
        assert_are_sound([columns["read_mb_s"]], 1e6)


def test_a_skipped_line_is_named_by_its_number_alone():
    text, options = next(iter(GPU_LOGS.values()))
    lines = text.split("\n")
    log = read_gpu_log(settings_for("\n".join([*lines[:9], "+ sshpass -p hunter2 ssh filer", *lines[9:]]), options))
    assert "line 10 " in str(log.warnings) and "hunter2" not in str(log.warnings)


def padded_by_a_crash(text):
    at = text.index("\n", max(1100, len(text) // 2)) + 1
    return text[:at] + "\0" * 4096 + text[at:]


LONG_GPU_LOGS = [kind for kind, (text, _) in GPU_LOGS.items() if isinstance(text, str) and len(text) > 1500]


# Rows without an index go by their order, so such a log can lose none.
@pytest.mark.parametrize("kind", [kind for kind in LONG_GPU_LOGS if "no index" not in kind])
def test_a_run_of_nuls_costs_a_gpu_log_only_its_line(kind):
    text, options = GPU_LOGS[kind]
    whole, padded = (read_gpu_log(settings_for(each, options)).utilization for each in (text, padded_by_a_crash(text)))
    assert padded.keys() == whole.keys()
    assert all(len(whole[gpu].values) - len(padded[gpu].values) <= 1 for gpu in whole)


@pytest.mark.parametrize("kind", [kind for kind, (text, _) in READ_LOGS.items() if len(text) > 1500 and text[0] != "{"])
def test_a_run_of_nuls_costs_a_read_log_only_the_reports_beside_it(kind):
    text, options = READ_LOGS[kind]
    whole, padded = (
        read_read_log(settings_for(each, options), GPUS).columns["read_mb_s"]
        for each in (text, padded_by_a_crash(text))
    )
    assert len(whole.values) - len(padded.values) <= 2 and set(padded.values) <= set(whole.values)


@settings(seeded, max_examples=100)
@given(st.data())
def test_a_damaged_reply_from_prometheus(data):
    times_s = [START.timestamp() + second for second in range(4)]

    class Replying(PrometheusClient):
        def _get(self, parameters):
            return 200, (stamps if "timestamp" in parameters else values).encode()

    def reply(values):
        series = {"metric": {"gpu": "0", "hostname": "a"}, "values": list(zip(times_s, map(str, values), strict=True))}
        return json.dumps({"status": "success", "data": {"result": [series]}})

    values, stamps = reply([50, 70, 60, 50]), reply(times_s)
    server, queries = Replying("server", times_s[0], times_s[-1]), LogSettings(gpu_query="a", read_query="b")
    assert len(gpus_from(server, queries).utilization["0"]) == 4
    values, stamps = data.draw(
        st.tuples(damaged(values), st.just(stamps)) | st.tuples(st.just(values), damaged(stamps))
    )
    with suppress(InputError):
        assert_are_sound(gpus_from(server, queries).utilization.values(), 1)
    with suppress(InputError):
        assert_are_sound(reads_from(server, queries).columns.values(), 1e6)
