"""The codes of warnings."""

import json
import pickle
import re
import shutil
from pathlib import Path

import feedcheck
from feedcheck.runs.codes import Code
from feedcheck.runs.record import Notice

ROOT = Path(__file__).parent.parent


def test_every_code_is_in_the_user_docs():
    docs = "".join(path.read_text() for path in (ROOT / "docs").rglob("*.md") if path.name != "code.md")
    assert [code for code in Code if f"`{code}`" not in docs] == []


def test_every_code_is_still_given():
    source = "".join(path.read_text() for path in (ROOT / "feedcheck").rglob("*.py"))
    assert set(Code.__members__) == set(re.findall(r"\bCode\.([A-Z0-9_]+)", source))


def test_a_code_is_plain_text_to_a_program():
    notice = Notice(code=Code.NO_MPI, message="Add --mpi.")
    assert notice.model_dump_json() == '{"code":"no-mpi","message":"Add --mpi."}'
    assert (f"{notice.code}", str(notice.code), repr([notice.code])) == ("no-mpi", "no-mpi", "['no-mpi']")
    assert notice.code in {"no-mpi"}


def test_a_stored_run_opens_whole_with_a_code_that_is_no_longer_given(released_run):
    summary = Path(shutil.copytree(released_run, "run"), "summary.json")
    warnings = [{"code": "retired-code", "message": "An earlier release said this."}]
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"warnings": warnings}))
    run = feedcheck.load("run")
    assert (
        run.to_dict()["warnings"] == warnings and "An earlier release said this." in run.report("page.html").read_text()
    )
    assert pickle.loads(pickle.dumps(run.warnings))[0].code == "retired-code"
