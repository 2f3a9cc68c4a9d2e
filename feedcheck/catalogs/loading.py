"""Reads the shipped catalog, and a user's file on top of it. Both have one format."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from feedcheck.base.errors import InputError, suggestion
from feedcheck.base.options import choice, fill, keyed, option, parse_value, text
from feedcheck.base.parsers import OwnCatalog, parse_gpu_rate
from feedcheck.catalogs import shipped
from feedcheck.catalogs.catalog import Catalog
from feedcheck.catalogs.estimates import with_estimates
from feedcheck.catalogs.hardware import KINDS, PLURALS, Entry, GpuModel, PrefillRate, PublishedRate
from feedcheck.catalogs.language_models import model_named, model_names
from feedcheck.catalogs.toml_file import read_toml
from feedcheck.catalogs.workloads import parse_model

_FILES = ("gpus.toml", "servers.toml", "storage.toml", "switches.toml", "cables.toml")
_SINGULARS = {plural: kind for kind, plural in PLURALS.items()}
#: These keys are no figures, and so need no source.
_LABELS = ("name", "maker", "port_prefix", "management_port")


def load_catalog(own: OwnCatalog | None = None) -> Catalog:
    """`own` is a user's file, or the tables that such a file would hold."""
    if not own:
        return _shipped()
    if isinstance(own, Mapping):
        return _estimated(_with_tables(_shipped(), own, "catalog", "your catalog"))
    return _estimated(_with_tables(_shipped(), read_toml(Path(own)), own, Path(own).name))


@cache
def _published() -> Catalog:
    catalog = Catalog()
    for path in (shipped("sizing") / name for name in _FILES):
        catalog = _with_tables(catalog, read_toml(path), str(path), None)
    return catalog


@cache
def _shipped() -> Catalog:
    return _estimated(_published())


def _estimated(catalog: Catalog) -> Catalog:
    """Estimates rest on shipped rates alone, so that a user's rate for one GPU changes no other's."""
    known = _published().all_of(GpuModel)
    entries = (with_estimates(each, known) if isinstance(each, GpuModel) else each for each in catalog.entries)
    return replace(catalog, entries=tuple(entries))


@dataclass(frozen=True)
class _Origin:
    """A figure, written like { value = 1, source = "a quote" }."""

    #: Where the figure comes from.
    source: str | None = option(None, text)
    #: Why it is assumed, if it has no source.
    assumed: str | None = option(None, text)
    #: The figure.
    value: object = option(None, lambda value: value)


@dataclass(frozen=True)
class _RateRow:
    #: `mixed` or `fp32`. Without it, the rates serve both.
    precision: str | None = option(None, choice("mixed", "fp32"))
    #: Where the rates come from.
    source: str | None = option(None, text)
    #: How they were estimated, if they have no source.
    assumed: str | None = option(None, text)
    #: Why the true rates may be higher.
    caveat: str | None = option(None, text)
    #: The training rate of the GPU or the whole server, by workload, like `{ resnet50 = 2500 }`.
    samples_per_s: object = option(None, lambda value: value)
    #: For a GPU: the tokens of a prompt that it computes in a second, by model, like `{ llama3-70b = 7000 }`.
    prefill_tokens_per_s: object = option(None, lambda value: value)

    @property
    def origin(self) -> str:
        return f"an estimate: {self.assumed}" if self.assumed else self.source or ""


def _with_tables(catalog: Catalog, given: Mapping[str, Any], path: str, own_source: str | None) -> Catalog:
    """`path` is for messages. `own_source` is set for a user's tables, and is their source unless they name one."""
    tables, from_user = keyed(given, f"{path}:"), own_source is not None
    if not tables:
        raise InputError(f"{path}: no entries. Start one with a heading like [server.dgx-1].")
    sources = keyed(tables.pop("sources", {}), f"{path}: sources")
    if "currency" in tables:
        catalog = replace(catalog, currency=parse_value(text, tables.pop("currency"), f"{path}: currency"))
    for heading, entries in tables.items():
        if (kind := _SINGULARS.get(heading, heading)) not in KINDS:
            raise InputError(f"{path}: {heading} is not a kind of hardware. {suggestion(heading, KINDS)}")
        keyed(entries, f"{path}: {heading}")
        for key, table in entries.items():
            where = f"{path}: [{heading}.{key}]"
            old = catalog.match(KINDS[kind], key) if from_user else None
            values = keyed(table, where)
            if "like" in values:
                original = catalog.find(KINDS[kind], str(values.pop("like")), f"{where} like")
                base = replace(original, key=key, name=key, part_number=None)
            elif old is None and from_user and "name" not in values:
                # A misspelt heading would make a new entry, and leave the one that was meant as it is.
                known = suggestion(key, (entry.key for entry in catalog.entries if entry.kind == kind))
                raise InputError(
                    f'{where} is not known. {known} Or make it a new entry, with name = "..." or like = "...".'
                )
            else:
                base = old or KINDS[kind](kind=kind, key=key, name=key)
            entry = _changed(base, values, sources, where, own_source)
            kept = tuple(entry if each is old else each for each in catalog.entries)
            catalog = replace(catalog, entries=kept if old else (*kept, entry))
    return catalog


def _changed(
    base: Entry, values: dict[str, Any], sources: Mapping[str, str], where: str, own_source: str | None
) -> Entry:
    """Gives `base` with one table's values, and notes for each figure its source or why it is assumed."""
    usual = values.pop("source", own_source)

    def cited(source: str | None) -> str:
        name = str(source or usual)
        return str(sources.get(name.lower().replace("-", "_"), name))

    tables = values.pop("rates", [])
    rows = [
        fill(_RateRow, keyed(table, f"{where} rates"), lambda key: f"{where} rates: {key}")
        for table in (tables if isinstance(tables, list) else [tables])
    ]
    rates = [rate for row in rows for rate in _rates(row, where)]
    prefill_rates = [rate for row in rows for rate in _prefill_rates(row, base, where)]
    origins = {
        key: fill(_Origin, value, lambda part: f"{where} {key}.{part}")  # noqa: B023
        if isinstance(value, dict)
        else _Origin(value=value)
        for key, value in values.items()
    }
    if lacking := [key for key, origin in origins.items() if origin.value is None]:
        raise InputError(f'{where} {lacking[0]} has no value. Write it like {{ value = 1, source = "a quote" }}.')
    given = fill(type(base), {key: origin.value for key, origin in origins.items()}, lambda key: f"{where} {key}")
    changes = {key: getattr(given, key) for key in origins}
    figures = {key: origin for key, origin in origins.items() if key not in _LABELS}
    # A whole server's rate says nothing of one with other GPUs.
    other_gpus = any(changes.get(key, old) != old for key in ("gpu", "gpus") if (old := getattr(base, key, None)))
    return replace(
        base,
        **changes,
        sources={key: source for key, source in base.sources.items() if key not in figures}
        | {key: cited(origin.source) for key, origin in figures.items() if not origin.assumed},
        assumed={key: why for key, why in base.assumed.items() if key not in figures}
        | {key: origin.assumed for key, origin in figures.items() if origin.assumed},
        rates=(
            *(() if other_gpus else base.rates),
            *(replace(rate, source=cited(rate.source), from_user=own_source is not None) for rate in rates),
        ),
        prefill_rates=(
            *(() if "relative_speed" in changes else base.prefill_rates),
            *(replace(rate, source=cited(rate.source), from_user=own_source is not None) for rate in prefill_rates),
        ),
    )


def _rates(row: _RateRow, where: str) -> list[PublishedRate]:
    if row.samples_per_s is None and row.prefill_tokens_per_s is not None:
        return []
    if not isinstance(row.samples_per_s, dict):
        raise InputError(f"{where} rates: give samples_per_s like {{ resnet50 = 2500 }}.")
    rates = []
    for model, rate in row.samples_per_s.items():
        try:
            name, per_s = parse_model(model), parse_gpu_rate(rate)
        except ValueError as error:
            raise InputError(f"{where} rates: {model} = {rate!r} {str(error).rstrip('.')}.") from None
        rates.append(PublishedRate(name, row.precision, per_s, row.origin, row.caveat, assumed=bool(row.assumed)))
    return rates


def _prefill_rates(row: _RateRow, entry: Entry, where: str) -> list[PrefillRate]:
    if row.prefill_tokens_per_s is None:
        return []
    if not isinstance(row.prefill_tokens_per_s, dict) or not isinstance(entry, GpuModel):
        raise InputError(f"{where} rates: give prefill_tokens_per_s under a [gpu.NAME], like {{ llama3-70b = 6000 }}.")
    rates = []
    for model, rate in row.prefill_tokens_per_s.items():
        if not (name := model_named(str(model))):
            raise InputError(f"{where} rates: {model} is not a built-in model. {suggestion(str(model), model_names())}")
        tokens_per_s = parse_value(parse_gpu_rate, rate, f"{where} rates: {model}")
        rates.append(PrefillRate(name, tokens_per_s, row.origin, row.caveat, assumed=bool(row.assumed)))
    return rates
