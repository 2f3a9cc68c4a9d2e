import io
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from rich.console import Console

import feedcheck
from feedcheck.experiments.bench.page import operations_axis
from feedcheck.experiments.table import load
from feedcheck.reports.run_page import answer_of
from feedcheck.reports.terminal import print_answer

HOSTILE = '</script><img src=x>[red]\x1b[2J"'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.lasttag not in ("script", "style"):
            self.text += data


def test_the_page_has_the_answer_the_plots_and_the_facts_and_fetches_nothing(released_run):
    page = Page(feedcheck.load(released_run).report("page.html").read_text())
    assert not [tag for tag, attributes in page.tags if {"src", "href"} & set(attributes)]
    assert {"scaling", "stages", "timeline", "correlation"} <= {attributes.get("id") for _, attributes in page.tags}
    for words in ("STARVED at 4 GPUs (emulated", "137 MB/s", "/mnt/data", "O_DIRECT", "usable cores"):
        assert words in page.text


def test_no_plot_is_drawn_before_the_page_has_its_columns(released_run):
    """A browser runs a module only once the page is parsed."""
    body = feedcheck.load(released_run).report("page.html").read_text().partition("</head>\n<body>")[2]
    assert [attributes for tag, attributes in Page(body).tags if tag == "script"] == [{"type": "module"}] * 4


@pytest.mark.parametrize("rates", [[120, 130], [0, 45, None, 980], [0.5, 2e6], [100]])
def test_a_log_axis_holds_every_rate_and_has_few_labels(rates):
    axis = operations_axis(rates)
    low, high = axis["range"]
    assert all(10**low < rate < 10**high for rate in rates if rate)
    assert 2 <= sum(low <= power <= high for power in range(-12, 13, axis["dtick"])) <= 5


def test_plots_show_the_recorded_figures(released_run):
    run = feedcheck.load(released_run)
    synthetic, storage = run.figures()["scaling"].data
    assert list(synthetic.y) == [312.5, 625, 1250, 2500]
    assert list(storage.y) == [point.samples_per_s for point in run.points]


def test_users_text_stays_text(released_run):
    summary = Path(shutil.copytree(released_run, "run"), "summary.json")
    document = json.loads(summary.read_text())
    document["settings"] |= {"workload": HOSTILE, "data": [HOSTILE]}
    summary.write_text(json.dumps(document))
    run = feedcheck.load("run")
    for html in (run.report().read_text(), run._repr_html_()):
        page = Page(html)
        assert HOSTILE in page.text and "img" not in [tag for tag, _ in page.tags]
    print_answer(Console(file=(out := io.StringIO())), answer_of(load(summary)[1]))
    assert "[red]" in out.getvalue() and "\x1b" not in out.getvalue()


def test_a_page_replaces_only_a_page_of_ours(released_run):
    run = feedcheck.load(released_run)
    assert run.report("ours.html") == run.report("ours.html")
    Path("theirs.html").write_text("precious")
    with pytest.raises(feedcheck.InputError, match="did not write"):
        run.report("theirs.html")
    assert Path("theirs.html").read_text() == "precious"
