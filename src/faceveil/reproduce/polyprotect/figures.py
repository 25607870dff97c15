"""Figures 4 to 7. `results` maps "baseline" and each overlap, as text, to one experiment's figures."""

from typing import TYPE_CHECKING

import numpy as np

from faceveil._runtime.text import decimal, percent
from faceveil.auditing.measures.cohort import USUAL_FMR
from faceveil.auditing.measures.inversion import TEMPLATE_COUNTS
from faceveil.auditing.measures.pipelines import PUBLISHED_OVERLAP
from faceveil.auditing.report.plots import draw_linkability
from faceveil.metrics.linkability import Linkability
from faceveil.reproduce.output import Json, Output
from faceveil.reproduce.polyprotect.paper import OVERLAPS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def roc_figure(output: Output, results: Json) -> None:
    baseline = results["baseline"]["own_key"]["roc"]
    if not baseline["fmr"]:
        output.text("Figure 4 cannot be drawn: too few people have two samples.")
        return
    with output.figure("figure4", "Figure 4: ROC") as figure:
        titles = {"own_key": "Normal", "stolen_key": "Stolen coefficients and exponents"}
        for axes, (scenario, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
            axes.semilogx(baseline["fmr"], baseline["tmr"], color="black", label="baseline")
            for overlap in OVERLAPS:
                roc = results[str(overlap)][scenario]["roc"]
                axes.semilogx(roc["fmr"], roc["tmr"], label=f"overlap {overlap}")
            axes.axvline(USUAL_FMR, color="grey", linestyle="--")
            axes.set(title=title, xlabel="FMR", ylabel="TMR")
        axes.legend()


def multiplicity_figure(output: Output, results: Json, fmr: float) -> None:
    with output.figure("figure5", "Figure 5: record multiplicity", (6, 4)) as figure:
        axes = figure.subplots()
        for overlap in OVERLAPS:
            success = [marks["success"] for marks in results[str(overlap)]["paper_solver"]]
            axes.plot(TEMPLATE_COUNTS, success, "o-", label=f"overlap {overlap}")
        axes.axhline(results["baseline"]["mean_face"]["success"], color="grey", linestyle=":", label="no template")
        axes.set(xlabel="Templates of one face", ylabel=f"Inversion success at FMR {percent(fmr)}", ylim=(-0.03, 1.03))
        axes.legend()


def naive_figure(output: Output, results: Json) -> None:
    with output.figure("figure6", "Figure 6: linkability with naive parameters") as figure:
        left, right = figure.subplots(1, 2)
        _panel(left, "Unprotected", results["baseline"]["naive"], [])
        naive = results[str(PUBLISHED_OVERLAP)]["naive"]
        _panel(right, f"Overlap {PUBLISHED_OVERLAP}", naive, naive["range"])


def strict_figure(output: Output, results: Json) -> None:
    with output.figure("figure7", "Figure 7: linkability with strict parameters", (6, 4)) as figure:
        found = results[str(PUBLISHED_OVERLAP)]
        _panel(figure.subplots(), f"Overlap {PUBLISHED_OVERLAP}", found["strict"], found["naive"]["range"])


def _panel(axes: "Axes", title: str, found: Json, marks: list[float]) -> None:
    edges, mated, non_mated = (np.array(found["curve"][name]) for name in ("edges", "mated", "non_mated"))
    draw_linkability(axes, Linkability(edges, mated, non_mated))
    for score in marks:
        axes.axvline(score, ymax=0.85, color="grey", linestyle=":")
    axes.set(title=f"{title}: Dsys = {decimal(found['dsys'])}", xlabel="Cosine")
