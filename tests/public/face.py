"""Describes today's flags, keys and Python names, in the form in which `face-VERSION.json` holds a release's."""

import contextlib
import dataclasses
import inspect
import io
import re

import feedcheck
from feedcheck.acceptance.events import _EventKeys
from feedcheck.acceptance.keys import _keys_of
from feedcheck.acceptance.record import Acceptance
from feedcheck.acceptance.spec import Heading
from feedcheck.catalogs.hardware import KINDS
from feedcheck.catalogs.workloads import Workload
from feedcheck.cli import main
from feedcheck.experiments.comparison import ComparisonRecord
from feedcheck.experiments.table import CHECKABLE
from feedcheck.runs.bench_record import BenchSummary
from feedcheck.runs.gpu_record import GpuReading
from feedcheck.runs.inspect_record import Inspection
from feedcheck.runs.record import Moment
from feedcheck.runs.training_record import Summary
from feedcheck.runs.watch_record import WatchSummary
from feedcheck.sizing.planning.record import RackPlan
from feedcheck.sizing.planning.settings import RackLimits, Site
from feedcheck.sizing.record import Sizing
from feedcheck.sizing.settings import GroupSettings

RECORDS = {
    "run": Summary,
    "bench": BenchSummary,
    "watch": WatchSummary,
    "inspect": Inspection,
    "accept": Acceptance,
    "compare": ComparisonRecord,
    "size": Sizing,
    "plan": RackPlan,
    "timeline": Moment,
    "gpus": GpuReading,
}


def _help_of(*command):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        main([*command, "--help"])
    return printed.getvalue()


def flags_of(command):
    """Each flag, and whether it takes a value."""
    headings = re.findall(r"^  (-\S+(?: \S+)*)", _help_of(command), re.MULTILINE)
    return {flag: bool(value) for line in headings for flag, value in re.findall(r"(--[a-z-]+)( [A-Z])?", line)}


def keys_of(record):
    """Each key of a record's JSON, at any depth, with the types and the fixed values that it may have."""
    schema, keys = record.model_json_schema(mode="serialization"), {}

    def visit(node, path):
        node = schema["$defs"][node["$ref"].rpartition("/")[2]] if "$ref" in node else node
        values = node.get("enum") or ([node["const"]] if "const" in node else None)
        kinds = [f"={value}" for value in values] if values else [node["type"]] if "type" in node else []
        keys[path] = sorted({*keys.get(path, []), *kinds})
        for option in node.get("anyOf", []):
            visit(option, path)
        for item in [node["items"]] if "items" in node else node.get("prefixItems", []):
            visit(item, f"{path}[]")
        # A sizing's alternatives are sizings themselves, so their keys are already listed.
        if not path.endswith("alternatives[]"):
            for name, child in node.get("properties", {}).items():
                visit(child, f"{path}.{name}".lstrip("."))

    visit(schema, "")
    return {path: " ".join(kinds) for path, kinds in keys.items() if path}


def parameters_of(function):
    """The parameters as a caller sees them, without their annotations."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    return [f"{each.kind.name.lower()} {each.replace(annotation=each.empty)}" for each in parameters]


def python_names():
    """Each public function and method with its parameters, and each error with its bases."""
    names = {}
    for name in feedcheck.__all__:
        member = getattr(feedcheck, name)
        if not inspect.isclass(member):
            names[name] = parameters_of(member)
        elif issubclass(member, Exception):
            names[name] = [base.__name__ for base in member.__mro__]
        else:
            for key, method in inspect.getmembers(member, inspect.isfunction):
                if not key.startswith("_"):
                    names[f"{name}.{key}"] = parameters_of(method)
    return names


def file_keys():
    """The keys of each kind of table in users' files."""

    def options_of(table):
        return [field.name for field in dataclasses.fields(table) if "parse" in field.metadata]

    checks = (key for subject in CHECKABLE.values() for key in _keys_of(subject))
    tables = {"event": _EventKeys, "site": Site, "group": GroupSettings, "rack": RackLimits, "workload": Workload}
    keys = {kind: options_of(table) for kind, table in (tables | KINDS).items()}
    return {"spec": sorted({*options_of(Heading), *checks}), **keys}
