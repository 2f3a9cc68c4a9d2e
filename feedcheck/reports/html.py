"""Self-contained pages, which open offline."""

import json
from collections.abc import Mapping
from pathlib import Path

import plotly.graph_objects as go
from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from feedcheck.base.answer import Answer
from feedcheck.base.figures import USUAL_HEIGHT
from feedcheck.base.own_files import check_ours, replace_file
from feedcheck.base.units import format_time, plural

_SIGNATURE = b'<meta name="generator" content="feedcheck">'
_NOT_DRAWN = Markup('<p class="soft">To draw this plot, run <code>feedcheck report</code> on this check\'s folder.</p>')
_PLOT_CONFIG = {"displayModeBar": False, "responsive": True}
_templates = Environment(loader=PackageLoader("feedcheck.reports"), autoescape=True, undefined=StrictUndefined)
_templates.globals.update(plural=plural, format_time=format_time)


def render(template: str, figures: Mapping[str, go.Figure] | None = None, drawn: bool = True, **values: object) -> str:
    """If its figures are not `drawn`, the page needs no copy of plotly, which takes nearly 5 MB."""
    if not drawn:
        return _templates.get_template(template).render(
            plots=dict.fromkeys(figures or (), _NOT_DRAWN), plotly=None, **values
        )
    plots = {name: _plot(name, figure) for name, figure in (figures or {}).items()}
    return _templates.get_template(template).render(plots=plots, plotly=plots and Markup(get_plotlyjs()), **values)


def _plot(name: str, figure: go.Figure) -> Markup:
    """A module runs once the whole page is parsed. A plain script would draw before the column beside it exists."""
    return Markup(
        '<div id="{name}" class="plotly-graph-div" style="height: {height}px"></div>'
        '<script type="module">Plotly.newPlot("{name}", {plot})</script>'
    ).format(
        name=name,
        height=figure.layout.height or USUAL_HEIGHT,
        plot=htmlsafe_json_dumps(json.loads(figure.to_json()) | {"config": _PLOT_CONFIG}),
    )


def fragment_of(answer: Answer) -> str:
    """The answer alone, for a notebook."""
    return _templates.get_template("answer.html").render(answer=answer)


def write_page(path: Path, page: str) -> None:
    check_ours(path, _SIGNATURE, "--out")
    replace_file(path, page.encode())
