from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"
#: By notebook: what shortens it, after its parameters; and what must hold at its end.
CASES = {
    "1-wp-7267": (
        "MODELS, GPUS, SECONDS, SIZE, EPOCH_RATE = ['resnet50'], [1, 2], 0.5, '40MB', 10",
        "assert list(ratios.ratio) == ['1:5', '1:4'] and len(rates) == 4 and rates.samples_per_s.min() > 0\n"
        "assert [round(epoch.cold_fraction) for epoch in over_time.points[0].epochs] == [1, 0]",
    ),
    "2-measure-size-plan": (
        "SIZE, SECONDS = '40MB', 1",
        "assert abs(sizing.supply_gb_s * 1000 - run.ceiling_mb_s) < 1e-6 and (folder / 'plan.xlsx').exists()",
    ),
    "3-what-if": (
        "",
        "assert study.cost.notna().all() and study.groupby('cache_share').arrays.sum().is_monotonic_decreasing",
    ),
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=[pytest.mark.bench] * (path.stem != "3-what-if"))
        for path in sorted(NOTEBOOKS.glob("*.ipynb"))
    ],
)
def test_the_notebook_runs(name, disk):
    notebook, (shorter, check) = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4), CASES[name]
    at = next(at for at, cell in enumerate(notebook.cells) if "parameters" in cell.metadata.get("tags", ()))
    notebook.cells.insert(at + 1, nbformat.v4.new_code_cell(shorter))
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    (folder := disk / name).mkdir()
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}}).execute()
    assert any(
        "application/vnd.plotly.v1+json" in out.get("data", {}) for c in notebook.cells for out in c.get("outputs", ())
    )
