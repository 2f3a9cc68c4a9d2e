"""A program that follows a release's user docs works in every later release.

Each `face-VERSION.json` holds only the names that the README, the manual, the notebooks and the example files of that
release show. All other names are free to change, as long as the stored folders keep opening.
"""

import json
import signal
from pathlib import Path

import pytest

import feedcheck
from feedcheck.acceptance.record import EXIT_STATUS
from feedcheck.cli import main
from tests.public import face
from tests.support import STORED

RELEASES = {path.stem[5:]: json.loads(path.read_text()) for path in sorted(Path(__file__).parent.glob("face-*.json"))}
#: What was taken away on purpose, by part and entry. The changelog has the steps.
REMOVED = {
    ("files", "site"): {"topology"},
    ("python", "plan"): {"keyword_only topology=None"},
    ("json", "plan"): {
        *("pods", "pods[].number", "pods[].servers", "pods[].arrays"),
        *("growth[].pods", "racks[].devices[].pod", "=pods"),
    },
}


def still_promised(released, removed):
    if isinstance(released, list):
        return [each for each in released if each not in removed]
    kept = [key for key in released if key not in removed and key.partition(".")[0] not in removed]
    return {key: " ".join(still_promised(released[key].split(), removed)) for key in kept}


def for_each(part):
    """Runs a test on each entry of that part of each release's face."""
    cases = [
        pytest.param(
            name,
            still_promised(released, REMOVED[part, name]) if (part, name) in REMOVED else released,
            id=f"{version}-{name}",
        )
        for version, release in RELEASES.items()
        for name, released in release[part].items()
    ]
    return pytest.mark.parametrize(("name", "released"), cases)


@for_each("flags")
def test_every_flag_is_still_there(name, released):
    assert released.items() <= face.flags_of(name).items()


@for_each("files")
def test_every_key_of_users_files_is_still_there(name, released):
    assert set(released) <= set(face.file_keys()[name])


@pytest.mark.parametrize(
    ("option", "values"),
    [
        ("reader", "native dali tfdata torch"),
        ("format", "tfrecord images webdataset parquet files"),
        ("device", "auto cuda cpu emulated"),
        ("decode", "auto none cpu gpu"),
        ("precision", "mixed fp32 fp16 bf16 amp"),
    ],
)
def test_every_named_value_of_an_option_is_still_taken(option, values):
    for value in values.split():
        # Options are checked in the order in which they are given.
        with pytest.raises(feedcheck.InputError, match=r"^--threads"):
            feedcheck.run(**{option: value, "threads": 0})


@for_each("json")
def test_every_json_key_is_still_there_with_its_types_and_values(name, released):
    today = face.keys_of(face.RECORDS[name])
    assert [key for key in released if not set(released[key].split()) <= set(today.get(key, "").split())] == []


@for_each("python")
def test_every_python_name_is_still_there_with_its_parameters(name, released):
    # A parameter may gain a default.
    today = [each if each in released else each.partition("=")[0] for each in face.python_names()[name]]
    assert set(released) <= set(today)
    positional = [each for each in released if each.startswith("positional")]
    assert [each for each in today if each.startswith("positional")][: len(positional)] == positional


@pytest.fixture(autouse=True)
def signals_restored():
    """`main` takes over Ctrl-C and SIGTERM."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


def printed(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_documents_that_are_not_records_keep_their_keys(capsys):
    assert printed(capsys, "generate", "data", "--size", "1MB").keys() >= {
        "path",
        "format",
        "files",
        "bytes",
        "samples",
    }
    assert printed(capsys, "report", STORED / "run", "--out", "page.html").keys() >= {"report"}
    catalog = printed(capsys, "catalog")
    assert catalog["workloads"][0].keys() >= set(RELEASES["0.2.0"]["files"]["workload"])
    assert catalog["gpus"][0].keys() >= {"key", "name", "maker", "sources", "assumed", "rates"}
    assert catalog["gpus"][0]["rates"][0].keys() >= {"model", "precision", "samples_per_s", "source", "caveat"}


@for_each("names")
def test_every_name_in_the_catalog_is_still_there(capsys, name, released):
    assert all(printed(capsys, "catalog", key)[name] for key in released)


def test_results_keep_their_tables_and_figures():
    comparison = feedcheck.compare(STORED / "run", STORED / "epochs")
    assert comparison.table().column_names[0] == "run" and "scaling" in comparison.figures()
    assert comparison.report("page.html").exists() and comparison.to_dict()["runs"]
    assert feedcheck.load(STORED / "run").figures().keys() >= {"timeline", "correlation", "scaling", "stages"}
    assert "limits" in feedcheck.size().figures()


def test_exit_statuses_keep_their_meaning(monkeypatch):
    """The tests of `accept`, `inspect` and `watch` check the statuses that only those commands give."""
    assert EXIT_STATUS.items() >= {"passed": 0, "failed": 1, "invalid": 2, "inconclusive": 3, "fault": 4}.items()
    assert (main(["size"]), main([]), main(["size", "--servers", "0"])) == (0, 2, 2)
    for error, status in ((feedcheck.Fault("A fault."), 4), (KeyboardInterrupt(), 130), (feedcheck.InputError(""), 2)):

        def fail(error=error, **options):
            raise error

        monkeypatch.setattr(feedcheck, "size", fail, raising=False)
        assert main(["size"]) == status
