"""The catalog as a record, and in words."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from feedcheck.base.answer import NOT_MEASURED, Answer, NextStep, Table
from feedcheck.catalogs.catalog import figures_of
from feedcheck.catalogs.hardware import KINDS, PLURALS, Entry, missing_for_plan, missing_for_size
from feedcheck.catalogs.workloads import Workload

_INTERNAL = ("from_user", "scaled", "slower_gpu_per_s")
#: A workload lists these only if it has them.
_OF_A_RECORD = ("recorded_gpu", "checkpoint_every", "compute_ms", "files")
_COLUMNS = {
    "gpu": ("memory_gb", "power_w"),
    "server": ("gpu", "gpus", "units", "power_w", "weight_kg", "ports", "port_gbit_s"),
    "storage": ("read_gb_s", "write_gb_s", "capacity_tb", "min_arrays", "units", "power_w", "ports", "port_gbit_s"),
    "shelf": ("capacity_tb", "units", "power_w", "weight_kg"),
    "switch": ("ports", "port_gbit_s", "units", "power_w", "weight_kg"),
    "cable": ("type", "gbit_s", "legs", "length_m"),
}


def catalog_document(entries: Sequence[Entry], workloads: Sequence[Workload]) -> dict[str, Any]:
    document: dict[str, Any] = {group: [] for group in PLURALS.values()}
    for entry in entries:
        origins = {
            "sources": dict(entry.sources),
            "assumed": dict(entry.assumed),
            "rates": _rate_documents(entry.rates),
        }
        if entry.prefill_rates:
            origins["prefill_rates"] = _rate_documents(entry.prefill_rates)
        lacking = {"missing_for_size": missing_for_size(entry), "missing_for_plan": missing_for_plan(entry)}
        document[PLURALS[entry.kind]].append(
            {"key": entry.key, "name": entry.name, "maker": entry.maker, **figures_of(entry), **origins, **lacking}
        )
    return document | {"workloads": list(map(_workload_document, workloads))}


def _rate_documents(rates: Sequence[Any]) -> list[dict[str, Any]]:
    return [{key: value for key, value in asdict(rate).items() if key not in _INTERNAL} for rate in rates]


def _workload_document(workload: Workload) -> dict[str, Any]:
    values = {key: value for key, value in asdict(workload).items() if value or key not in _OF_A_RECORD}
    if workload.files:
        values["files"] = [kind | {"read_bytes": list(kind["read_bytes"])} for kind in values["files"]]
    return values


def _cell(entry: Entry, name: str) -> str:
    value = getattr(entry, name)
    said = NOT_MEASURED if value is None else value if isinstance(value, str) else f"{value:,.10g}"
    return f"{said}*" if name in entry.assumed else said


def catalog_answer(entries: Sequence[Entry], workloads: Sequence[Workload]) -> Answer:
    tables: list[Table] = []
    for kind in KINDS:
        own = [entry for entry in entries if entry.kind == kind]
        names = [*_COLUMNS[kind], "price"]
        tables.append(Table([kind, *names], [[entry.key, *(_cell(entry, name) for name in names)] for entry in own]))
    names = ["batch_size", "threads", "sample_bytes", "format", "pass_level"]
    rows = [[each.model or each.name, *(str(getattr(each, name)) for name in names)] for each in workloads]
    tables.append(Table(["workload", *names], rows))
    return Answer(
        ["The catalog. A * marks an assumed figure."],
        tables,
        [NextStep("For an entry's sources: feedcheck catalog NAME")],
        [said for entry in entries for said in _what_is_missing(entry)],
    )


def entry_answer(entry: Entry) -> Answer:
    origins = {name: f"assumed: {why}" for name, why in entry.assumed.items()} | dict(entry.sources)
    figures = [[name, _cell(entry, name), origins[name]] for name in figures_of(entry)]
    rates = [
        [
            rate.model,
            rate.precision or "either",
            f"{rate.samples_per_s:,.10g}" + ("*" if rate.assumed else ""),
            rate.source + (f". May be low: {rate.caveat}" if rate.caveat else ""),
        ]
        for rate in entry.rates
    ]
    prefill = [[x.model, f"{x.tokens_per_s:,.10g}" + "*" * x.assumed, x.source] for x in entry.prefill_rates]
    tables = [
        Table(["Figure", "Value", "Source"], figures),
        Table(["Model", "Precision", "Samples/s", "Source"], rates),
        Table(["Model", "Prefill tokens/s", "Source"], prefill),
    ]
    return Answer([f"{entry.name}: [{entry.kind}.{entry.key}]", *_what_is_missing(entry)], tables)


def _what_is_missing(entry: Entry) -> list[str]:
    if lacking := missing_for_size(entry):
        return [f"The {entry.name} cannot be sized until a catalog file gives its {', '.join(lacking)}."]
    if lacking := missing_for_plan(entry):
        return [f"The {entry.name} cannot be racked until a catalog file gives its {', '.join(lacking)}."]
    return []
