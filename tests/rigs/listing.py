"""A whole experiment, which times a folder's listing. A test installs it as `experiments/listing/experiment.py`."""

import os
import time
from dataclasses import dataclass
from typing import Literal

from feedcheck.base.answer import Answer, Table
from feedcheck.base.options import option, whole
from feedcheck.experiments.comparison import Comparable, Figure, change_between, common_facts
from feedcheck.experiments.kind import Checkable, Kind, SignOffFacts
from feedcheck.experiments.limit import SECONDS, Bound, Limit, Reading
from feedcheck.experiments.readiness import Estimate
from feedcheck.runs.base import Record
from feedcheck.runs.record import Saved
from feedcheck.runtime.experiment import Experiment
from feedcheck.runtime.messages import Call


@dataclass(frozen=True)
class Settings:
    listings: int = option(1, whole)


@dataclass(frozen=True)
class Resolved:
    folder: str
    listings: int
    hosts: int
    timeout_s: float = 60


class Listing(Record):
    files: int
    seconds: float


class ListingSummary(Saved):
    kind: Literal["listing"] = "listing"
    listings: list[Listing]


def list_once(worker, folder):
    began_s = time.monotonic()
    return Listing(files=len(os.listdir(folder)), seconds=time.monotonic() - began_s)


def measure(session, resolved, listings):
    session.start_workers(1, [__name__])
    for _ in range(resolved.listings):
        listings += session.call(Call(list_once, resolved.folder))


def conclude(resolved, listings, circumstances):
    return ListingSummary(**circumstances.summary_fields(), versions={}, listings=listings)


def table_of(summary):
    return Table(["Files", "Listing, s"], [[str(each.files), f"{each.seconds:.6f}"] for each in summary.listings])


def figures(summary):
    files = summary.listings[0].files
    return [Figure("files", files, "files", (files, files))]


def changes(before, after):
    return [change_between(*figures(before), *figures(after), 0)]


class ListingChecks(Checkable):
    command = "listing"
    key, example = "listings", "listings = 3"
    experiment = Experiment(list, measure, conclude, timeline=lambda listings: [])
    settings = Settings
    limits = (
        Limit("max_listing_s", Bound.AT_MOST, SECONDS, lambda run, *_: [Reading(x.seconds) for x in run.listings]),
    )

    def resolve(self, data, settings, cluster):
        return Resolved(data[0], settings.listings, len(cluster))

    def datasets(self, resolved):
        return [resolved.folder]

    def scratch_folders(self, resolved):
        return []

    def estimate(self, resolved):
        return Estimate(1)

    def reservation(self, summary):
        return None if summary.complete else "It was cut short."

    def mounts(self, summary):
        return []

    def scope(self, summary):
        return "Listings of one folder."

    def sign_off(self, summary):
        return SignOffFacts(table_of(summary))


KIND = Kind(
    ListingSummary,
    rows="listings",
    answer=lambda summary: Answer([f"Listed {summary.listings[0].files} files"], [table_of(summary)]),
    comparable=Comparable(figures, changes, lambda summary, metrics: None, common_facts, common="listing"),
    checkable=ListingChecks(),
)
