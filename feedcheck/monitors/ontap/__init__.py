"""Polls an ONTAP volume's counters in a thread of its own, so that a slow or absent array costs a run nothing."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from feedcheck.monitors.ontap.client import ArrayTrouble, OntapClient, reading_answers
from feedcheck.monitors.ontap.figures import Poll, VolumeTotals, array_of, with_array
from feedcheck.monitors.protocol import ArrayAddress, Monitor, MonitorReport
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Moment, Notice

POLL_EVERY_S = 2.0
_LAST_POLL_WAIT_S = 3.0


def totals_in(record: dict[str, Any]) -> VolumeTotals | None:
    with suppress(ValueError, LookupError, TypeError, OverflowError):
        statistics = record["statistics"]
        counts = [float(statistics[name]["read"]) for name in ("throughput_raw", "iops_raw", "latency_raw")]
        if statistics["status"] == "ok" and all(0 <= count < 2**64 for count in counts):
            return VolumeTotals(datetime.strptime(statistics["timestamp"], "%Y-%m-%dT%H:%M:%S%z").timestamp(), *counts)
    return None


class OntapMonitor(Monitor):
    def __init__(self, client: OntapClient, volume: str, origin_s: float = 0.0) -> None:
        self.host, self.volume, self._client = client.host, volume, client
        self._origin_s = origin_s
        self.polls: list[Poll] = []
        self.trouble: str | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def annotated(self, moments: Sequence[Moment]) -> Sequence[Moment]:
        return with_array(moments, list(self.polls), self._origin_s)

    def report(self, complete: bool = False) -> MonitorReport:
        array, trouble = array_of(self.host, self.volume, list(self.polls)), self.trouble
        if not trouble and complete and array.read_mb_s is None:
            trouble = f"gave no two whole readings of {self.volume}. Check that it is online, or run for longer"
        lost = "missing" if array.read_mb_s is None else "incomplete"
        warning = Notice(code=Code.ONTAP, message=f"The array's figures are {lost}: {self.host} {trouble}.")
        return MonitorReport([warning] if trouble else [], array=array)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_LAST_POLL_WAIT_S)
        if self._thread.is_alive():
            self.trouble = self.trouble or "stopped answering, or never did. Check --ontap and the network"

    def _follow(self) -> None:
        while True:
            last = self._closing.is_set()
            try:
                with reading_answers():
                    self.polls.append(self._poll())
            except ArrayTrouble as trouble:
                self.trouble, last = str(trouble), last or trouble.lasting
            if last:
                return
            # The polls of a soak test grow sparser, so that they stay few.
            self._closing.wait(POLL_EVERY_S * (1 + len(self.polls) // 300))

    def _poll(self) -> Poll:
        svm, _, name = self.volume.rpartition(":")
        listed = self._client.volumes(name=name, fields="statistics,style,svm.name", **{"svm.name": svm} if svm else {})
        named = [each for each in listed if each["name"] == name and (not svm or each["svm"]["name"] == svm)]
        if not named:
            raise ArrayTrouble(f"has no volume {self.volume}. Give --volume its name, not its path", lasting=True)
        if len(named) > 1:
            raise ArrayTrouble(f"has a volume {name} in several SVMs. Write --volume SVM:{name}", lasting=True)
        seen_s, parts = time.monotonic(), []
        if named[0].get("style") == "flexgroup":
            query = {"flexgroup.uuid": named[0]["uuid"]}
            try:
                parts = self._client.volumes(is_constituent="true", fields="statistics", **query)
            except ArrayTrouble as trouble:
                self.trouble = f"would not list the constituents: it {trouble}"
        return Poll(seen_s, totals_in(named[0]), {str(part["name"]): totals_in(part) for part in parts})


def follow_array(array: ArrayAddress, origin_s: float) -> Monitor:
    monitor = OntapMonitor(OntapClient(array.url, array.ca_file), array.volume, origin_s)
    monitor.start()
    return monitor
