"""The report as one HTML page, with its plots inline."""

import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from faceveil._runtime.text import decimal, percent
from faceveil.auditing.leakage.section import Leakage
from faceveil.auditing.report import plots, tables
from faceveil.auditing.report.results import Results
from faceveil.auditing.report.verdicts import verdicts

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "faceveil",  # otherwise ids are random, and two runs differ
    "text.parse_math": False,
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaee",
    "lines.markersize": 4,
    "axes.prop_cycle": f"cycler(color={plots.COLOURS})",
}


def render(results: Results) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"percent": percent, "decimal": decimal, "count": "{:,}".format}
    parts = {"verdicts": verdicts(results), "plots": _plots(results), "tables": tables}
    return environment.get_template("page.html").render(vars(results) | parts)


def _plots(results: Results) -> dict[str, Markup]:
    main, leakage = results.main, results.leakage
    drawings: dict[str, Callable[[Axes], None]] = {
        "scores": partial(plots.draw_scores, findings=main),
        "matcher": partial(plots.draw_linkability, curve=main.linkability.attacks["matcher"].curve),
        "linker": partial(plots.draw_linkability, curve=main.linkability.attacks["learned_linker"].curve),
        "multiplicity": partial(plots.draw_multiplicity, multiplicity=main.inversion.multiplicity),
        "score_attack": partial(plots.draw_score_attack, curve=main.inversion.scores.curve),
    }
    if main.accuracy["stolen_key"].roc["fmr"]:
        scenarios = {title: main.accuracy[name] for name, title in tables.SCENARIOS.items()}
        drawings["det"] = partial(plots.draw_det, curves=scenarios)
        if results.comparison:
            schemes = {one.name: one.accuracy["stolen_key"] for one in (main, *results.comparison)}
            baseline = {"unprotected": main.accuracy["unprotected"]}
            drawings["compared"] = partial(plots.draw_det, curves=baseline | schemes)
    for number, other in enumerate(results.comparison):
        if (multiplicity := other.inversion.multiplicity).paper_solver and other.kind == "published":
            drawings[f"multiplicity {number}"] = partial(plots.draw_multiplicity, multiplicity=multiplicity)
    if isinstance(leakage, Leakage) and leakage.tradeoff and leakage.tradeoff.curves:
        drawings["leakage"] = partial(plots.draw_leakage, tradeoff=leakage.tradeoff, mean=leakage.mean)
    return {name: _svg(draw) for name, draw in drawings.items()}


def _svg(draw: Callable[[Axes], None]) -> Markup:
    text = io.StringIO()
    with rc_context(_STYLE), warnings.catch_warnings():
        # A curve without errors has no place on a log scale, and the browser has glyphs that matplotlib lacks.
        warnings.filterwarnings("ignore", "Data has no positive values|Glyph")
        figure = Figure(figsize=(4.6, 3.2))
        figure.subplots_adjust(left=0.14, right=0.88, bottom=0.15, top=0.97)
        draw(figure.subplots())
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return Markup(text.getvalue()[text.getvalue().index("<svg") :])
