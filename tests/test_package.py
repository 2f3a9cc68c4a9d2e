import ast
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    "cli",
    "api",
    "reports",
    "acceptance",
    "sizing",
    "experiments",
    "loads",
    "runtime",
    "readers",
    "devices",
    "monitors",
    "catalogs",
    "datasets",
    "io",
    "storage",
    "analysis",
    "runs",
    "base",
]
SOURCES = {path.relative_to(ROOT): ast.parse(path.read_text()) for path in (ROOT / "feedcheck").rglob("*.py")}


def imports_of(*folders):
    """Each module of ours that the files in these folders import, with the file."""
    return [
        (str(path), f"{getattr(node, 'module', '')}.{alias.name}".lstrip("."))
        for path, tree in SOURCES.items()
        if path.parts[1] in folders
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]


def among(imports, folders):
    return [(path, name) for path, name in imports if name.startswith(tuple(f"feedcheck.{up}." for up in folders))]


def test_imports_point_down_the_layers():
    assert {path.parts[1] for path in SOURCES if len(path.parts) > 2} == set(LAYERS)
    assert [each for at, layer in enumerate(LAYERS) for each in among(imports_of(layer), LAYERS[:at])] == []


def test_the_runtime_knows_nothing_of_training():
    assert among(imports_of("runtime"), ["readers", "devices", "datasets", "catalogs"]) == []


def test_nothing_outside_the_readers_names_one():
    """`torch` is also a framework's name, and so cannot be told."""
    named = [
        str(path)
        for path, tree in SOURCES.items()
        for node in ast.walk(tree)
        if path.parts[1] != "readers" and isinstance(node, ast.Compare)
        for each in ast.walk(node)
        if isinstance(each, ast.Constant) and each.value in ("native", "dali", "tfdata", "synthetic")
    ]
    assert named == []


def wheel_built_with(compiler):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", Path.cwd()]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"CC": compiler}, check=True)
    shutil.unpack_archive(wheel := next(Path().glob("*.whl")), "installed", "zip")
    return wheel


@pytest.mark.skipif(not shutil.which("cc"), reason="The loops need a C compiler.")
def test_a_wheel_with_the_compiled_loops_is_for_one_platform():
    assert "none-linux_" in wheel_built_with("cc").name
    assert {path.name for path in Path("installed/feedcheck/io").glob("*.so")} == {"libloops.so", "libtracer.so"}


@pytest.mark.skipif(not shutil.which("cc"), reason="The loops need a C compiler.")
def test_a_tracer_that_fails_to_compile_is_reported_and_leaves_no_older_library():
    (sources := Path("feedcheck/io")).mkdir(parents=True)
    for name, text in {"loops.c": "int f;", "loops.h": "", "tracer.c": "broken", "libtracer.so": "older"}.items():
        (sources / name).write_text(text)
    warnings = []
    hook = runpy.run_path(str(ROOT / "hatch_build.py"))["CompileLoops"]
    hook = hook(".", {}, None, None, ".", "wheel", SimpleNamespace(display_warning=warnings.append))
    hook.initialize("editable", {})
    hook.finalize("editable", {}, "")
    assert len(warnings) == 1 and "--record" in warnings[0] and not (sources / "libtracer.so").exists()


def test_a_wheel_built_with_no_compiler_holds_the_catalog_the_workloads_and_the_pages():
    assert wheel_built_with("no-such-compiler").name.endswith("none-any.whl") and not list(Path().rglob("*.so"))
    code = "import feedcheck as f; f.plan(server='dgx-1', servers=1, storage='a800', rack={'power_kw': 9}, out='out')"
    said = subprocess.check_output([sys.executable, "-c", f"{code}; print(f.__file__)"], cwd="installed", text=True)
    assert Path(said.strip()).parents[1].name == "installed" and Path("installed/out/plan.html").exists()


def test_help_loads_no_heavy_library():
    code = "import sys, feedcheck.cli; print({'numpy', 'pydantic', 'pyarrow', 'plotly', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.bench
def test_the_base_install_from_git_runs_anywhere_and_names_a_missing_extra(few_shards, tmp_path):
    """pip builds a wheel from the git URL, so this covers both ways to install."""
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "feedcheck-runs", "__pycache__"))
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        subprocess.run([*git, *arguments], check=True)
    subprocess.run([sys.executable, "-m", "venv", "env"], check=True)
    subprocess.run(["env/bin/pip", "install", "-q", "--no-compile", f"git+file://{source}"], check=True)
    shutil.rmtree(source)
    run = ["env/bin/feedcheck", "run", few_shards, "--gpus=1", "--gpu-model=v100", "--duration=1", "--json"]
    assert json.loads(subprocess.check_output(run))["complete"]
    for reader, extra in (("dali", "dali"), ("tfdata", "tensorflow")):
        done = subprocess.run([*run, "--reader", reader], capture_output=True, text=True)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1) and f"feedcheck[{extra}]" in done.stderr
