"""What tables and axes leave out."""

import pyarrow as pa
from rich.console import Console

import feedcheck
from feedcheck.base.answer import Table
from feedcheck.experiments.bench.page import bench_figures
from feedcheck.experiments.facts import gpus_table
from feedcheck.reports.terminal import print_table
from feedcheck.runs.bench_record import BenchSummary
from feedcheck.runs.opening import load_run, load_summary
from tests.support import STORED


def printed(table):
    with (console := Console()).capture() as captured:
        print_table(console, table)
    return captured.get()


def test_a_column_of_dashes_is_left_out_in_the_terminal_and_on_a_page():
    table = Table(["Host", "Watts", "Note"], [["a", "-", "1 disk"], ["b", "-", "-"]], prose_columns=(2,))
    assert table.without_blank_columns() == Table(["Host", "Note"], [["a", "1 disk"], ["b", "-"]], prose_columns=(1,))
    assert printed(table).split()[:2] == ["Host", "Note"]
    page = feedcheck.load(STORED / "run").report("page.html").read_text()
    assert ">Read p50 ms</th>" in page and ">RPCs per sample</th>" not in page


def test_nvmls_mean_is_shown_only_to_tell_gpus_apart():
    gpu = feedcheck.load(STORED / "watch").gpus[0].changed(utilization=0.29)
    one, two = (printed(gpus_table(load_run(STORED / "run").changed(gpus=[gpu] * count))) for count in (1, 2))
    assert "29 %" not in one and "29 %" in two and "with start-up" in two


def test_a_bench_without_operations_has_no_axis_for_them():
    row = {"stage": "write_mb_s", "measured": True, "threads": 1, "time_s": 1, "span_s": 1}
    timeline = pa.Table.from_pylist([row | {"write_mb_s": 5, "read_mb_s": None, "ops_s": None}])
    figure = bench_figures(load_summary(STORED / "0.2.0/bench", BenchSummary), timeline)["timeline"]
    assert [axis.title.text for axis in figure.select_yaxes()] == ["MB/s"]
