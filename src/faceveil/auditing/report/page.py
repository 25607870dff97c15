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
from faceveil.auditing.estimates import Section
from faceveil.auditing.leakage import draw_leakage
from faceveil.auditing.report import plots, tables
from faceveil.auditing.words import SCENARIOS, level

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


def render(results: Section) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"percent": percent, "decimal": decimal, "level": level, "count": "{:,}".format}
    return environment.get_template("page.html").render(results, results=results, plots=_plots(results), tables=tables)


def _plots(results: Section) -> dict[str, Markup]:
    accuracy, linking = results["accuracy"], results["linkability"]
    drawings: dict[str, Callable[[Axes], None]] = {
        "scores": partial(plots.draw_scores, results=results),
        "matcher": partial(plots.draw_linkability, curve=linking["attacks"]["matcher"]["curve"]),
        "linker": partial(plots.draw_linkability, curve=linking["attacks"]["learned_linker"]["curve"]),
        "multiplicity": partial(plots.draw_multiplicity, multiplicity=results["inversion"]["multiplicity"]),
        "score_attack": partial(plots.draw_score_attack, curve=results["inversion"]["scores"]["curve"]),
    }
    if accuracy["stolen_key"]["roc"]["fmr"]:
        drawings["det"] = partial(plots.draw_det, curves={title: accuracy[name] for name, title in SCENARIOS.items()})
        if results["comparison"]:
            schemes = {one["name"]: one["accuracy"]["stolen_key"] for one in (results, *results["comparison"])}
            drawings["compared"] = partial(plots.draw_det, curves={"unprotected": accuracy["unprotected"]} | schemes)
    for number, other in enumerate(results["comparison"]):
        if "paper_solver" in (multiplicity := other["inversion"]["multiplicity"]) and other["kind"] == "published":
            drawings[f"multiplicity {number}"] = partial(plots.draw_multiplicity, multiplicity=multiplicity)
    if results["leakage"].get("curves"):
        drawings["leakage"] = partial(draw_leakage, section=results["leakage"])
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
