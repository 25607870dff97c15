"""Figures 3 to 8."""

from typing import Any

import numpy as np

from faceveil.embedders.mesh.preview import shade
from faceveil.embedders.mesh.spectral import rebuild
from faceveil.embedders.mesh.surface import Mesh, lengths
from faceveil.reproduce.gft_gcn import paper
from faceveil.reproduce.gft_gcn.measures import DISTANCE_EDGES
from faceveil.reproduce.gft_gcn.tables import Grid, protected_cells
from faceveil.reproduce.output import Output

_PAIR_COLOURS = {"match": "tab:blue", "mismatch": "tab:orange"}
_REBUILT_FROM = (*paper.COEFFICIENTS, 100)


def draw_figures(out: Output, grid: Grid, face: Mesh, stages: dict[str, Any]) -> None:
    _curves(out, grid)
    _distances(out, grid)
    _correlations(out, grid)
    _information(out, grid)
    _rebuilt(out, face)
    _times(out, grid, stages)


def _axes_of(grid: Grid) -> tuple[list[int], dict[int, str]]:
    """The grid's values of K, and its values of T with their labels."""
    stages = {steps: f"T = {steps}" if steps else "before protection" for _, steps in grid}
    return list(dict.fromkeys(k for k, _ in grid)), stages


def _curves(out: Output, grid: Grid) -> None:
    sizes, stages = _axes_of(grid)
    depth = np.clip(800 * max(found["eer"] for found in grid.values()), 5, 100)  # points below 100% worth showing
    window = 100 - depth, 100 + depth / 30
    with out.figure("figure_3", "Figure 3. ROC and precision-recall curves", (11, 6.5)) as figure:
        panels = figure.subplots(2, len(sizes), sharex="row", sharey="row", squeeze=False)
        for k, (upper, lower) in zip(sizes, panels.T, strict=True):
            for steps, label in stages.items():
                fmr, tmr = (100 * np.array(grid[k, steps]["roc"][name]) for name in ("fmr", "tmr"))
                style = {"label": label} | ({"linewidth": 1} if steps else {"linewidth": 3, "color": "silver"})
                upper.plot(fmr, tmr, **style)
                some = tmr > 0
                lower.plot(tmr[some], 100 * tmr[some] / (tmr + fmr)[some], **style)  # the pairs are balanced
            upper.set(title=f"K = {k}", xlabel="false matches, %", xscale="log", xlim=(0.03, 100))
            lower.set(xlabel="recall, %", xlim=window, ylim=window)
        panels[0, 0].set(ylabel="true matches, %", ylim=window)
        panels[1, 0].set_ylabel("precision, %")
        panels[0, -1].legend(loc="lower right")


def _distances(out: Output, grid: Grid) -> None:
    sizes, stages = _axes_of(grid)
    with out.figure("figure_4", "Figure 4. Distances within and between people", (12, 6.5)) as figure:
        panels = figure.subplots(len(sizes), len(stages), sharex=True, sharey="row", squeeze=False)
        for axes, ((k, steps), found) in zip(panels.flat, grid.items(), strict=True):
            for kind, colour in _PAIR_COLOURS.items():
                shares = 100 * np.array(found["distances"][kind])
                axes.stairs(shares, DISTANCE_EDGES, fill=True, alpha=0.6, color=colour, label=kind)
            axes.axvline(1 - found["threshold"], color="black", linestyle=":", label="threshold")
            axes.set_title(f"K = {k}, {stages[steps]}", fontsize=10)
        panels[0, -1].legend(fontsize=8)
        figure.supxlabel("cosine distance, everyone under one key")
        figure.supylabel("% of pairs")


def _correlations(out: Output, grid: Grid) -> None:
    sizes, (_, *step_counts) = _axes_of(grid)
    groups = {"one key": "correlations", "two keys": "two_key_correlations"}
    with out.figure("figure_5", "Figure 5. Correlations between templates", (10, 7.5)) as figure:
        panels = figure.subplots(len(sizes), sharex=True, sharey=True, squeeze=False)[:, 0]
        for k, axes in zip(sizes, panels, strict=True):
            columns = {"before\nprotection": grid[k, 0]["correlations"]} | {
                f"{group}\nT = {steps}": grid[k, steps][name] for group, name in groups.items() for steps in step_counts
            }
            places = np.arange(len(columns))
            for offset, (kind, colour) in zip((-0.17, 0.17), _PAIR_COLOURS.items(), strict=True):
                p5, p25, median, p75, p95 = np.array([column[kind] for column in columns.values()]).T
                axes.vlines(places + offset, p5, p95, color=colour)
                axes.bar(places + offset, p75 - p25, 0.3, bottom=p25, color=colour, label=kind)
                axes.hlines(median, places + offset - 0.15, places + offset + 0.15, color="black")
            axes.axhline(0, color="grey", linewidth=0.5)
            axes.set(title=f"K = {k}", xticks=places, xticklabels=list(columns), ylim=(-0.6, 1.05))
        panels[0].legend()
        figure.supylabel("correlation: median, quartiles, 5th and 95th percentiles")


def _information(out: Output, grid: Grid) -> None:
    measures = {
        "Entropy, bits": {"entropy_before": "H(Z)", "entropy_after": "H(Z_T)"},
        "Mutual information, bits": {"mutual_information": "Z and Z_T", "mutual_information_floor": "shuffled"},
        "Information": {"loss": "loss: 1 - |correlation|", "preservation": "preservation: 1 / (1 + MSE)"},
    }
    cells = protected_cells(grid)
    with out.figure("figure_6", "Figure 6. Entropy and information", (10, 7)) as figure:
        for axes, (title, names) in zip(figure.subplots(len(measures), sharex=True), measures.items(), strict=True):
            for offset, (name, label) in zip((-0.2, 0.2), names.items(), strict=True):
                heights = [grid[cell]["information"][name] for cell in cells]
                bars = axes.bar(np.arange(len(cells)) + offset, heights, 0.4, label=label)
                axes.bar_label(bars, fmt="%.2f", fontsize=8)
            axes.set(ylabel=title, xticks=range(len(cells)), xticklabels=[f"K = {k}\nT = {t}" for k, t in cells])
            axes.margins(y=0.4)
            axes.legend(ncols=2, loc="upper right", fontsize=9)
    out.text(
        "These are the authors' measures, from 50-bin histograms of one vector's values. They describe how values "
        "are spread, not how hard a template is to invert: Table 2 measures that."
    )


def _rebuilt(out: Output, face: Mesh) -> None:
    low, high = face.vertices[:, :2].min(axis=0), face.vertices[:, :2].max(axis=0)
    x, y = (low + high) / 2
    with out.figure("figure_7", "Figure 7. A simulated face, rebuilt from K coefficients", (11, 2.9)) as figure:
        *panels, last = figure.subplots(1, len(_REBUILT_FROM) + 1)
        window = x, y, 0.52 * (high - low).max()
        for k, axes in zip(_REBUILT_FROM, panels, strict=True):
            mesh = rebuild(face, k)
            shade(axes, mesh, window)
            axes.set_title(f"K = {k}\n{lengths(mesh.vertices - face.vertices).mean():.1f} mm off on average")
        shade(last, face, window)
        last.set_title(f"Original\n{len(face.vertices):,} vertices")


def _times(out: Output, grid: Grid, stages: dict[str, Any]) -> None:
    sizes, (_, *step_counts) = _axes_of(grid)
    bars = {
        "preparation": {f"read and register, {stages['vertices']:,} vertices": stages["preparation"]},
        "features": {f"GFT and GCN, K = {k}": stages["features"][k] + grid[k, 0]["seconds"] for k in sizes}
        | {f"GFT with a new basis, as published, K = {k}": seconds for k, seconds in stages["own_graph"].items()},
        "diffusion": {f"diffusion, T = {steps}": grid[sizes[0], steps]["seconds"] for steps in step_counts},
    }
    labels = [label for group in bars.values() for label in group]
    ours = 1000 * np.array([seconds for group in bars.values() for seconds in group.values()])
    least, most = 1000 * np.array([paper.SECONDS[stage] for stage, group in bars.items() for _ in group]).T
    with out.figure("figure_8", "Figure 8. Time for one scan", (10, 4.5)) as figure:
        axes = figure.subplots()
        axes.bar_label(axes.barh(labels, ours, label="here, on one processor core"), fmt="%.3g", padding=3)
        axes.hlines(labels, least, most, color="black")
        axes.plot(np.r_[least, most], labels * 2, "k|", markersize=10, label="the paper's range, on an A100")
        axes.set(xscale="log", xlabel="milliseconds", xlim=(0.05, 1e5))
        axes.invert_yaxis()
        figure.legend(loc="outside lower center", ncols=2)
