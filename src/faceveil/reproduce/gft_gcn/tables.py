"""Tables 1 to 3 beside the paper's numbers, and the ablation of the losses."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from faceveil._runtime.text import percent
from faceveil.reproduce.gft_gcn import paper
from faceveil.reproduce.output import Output

Grid = dict[tuple[int, int], dict[str, Any]]  # (K, T) -> results; T = 0 is before protection

_points = partial(percent, decimals=2, sign="")  # as the paper gives its EERs


def write_tables(out: Output, with_gcn: Grid, without_gcn: Grid, ablated: tuple[int, int]) -> None:
    _accuracy(out, with_gcn)
    _attack(out, with_gcn)
    _without_gcn(out, with_gcn, without_gcn)
    _losses(out, with_gcn[ablated], ablated)


def protected_cells(grid: Grid) -> list[tuple[int, int]]:
    return [(k, steps) for k, steps in grid if steps]


def _accuracy(out: Output, grid: Grid) -> None:
    header = ["K", "T", "EER %", "threshold", "F1", "own-key EER %", "paper: EER %", "paper: threshold", "paper: F1"]
    rows = []
    for (k, steps), found in grid.items():
        eers, thresholds, f1s = np.reshape(paper.TABLE_1.get((k, steps), ()), (-1, 3)).T
        own_key = _points(found["own_key_eer"]) if steps else ""
        published = _joined(map(_points, eers)), _joined(f"{one:.2f}" for one in thresholds), _scores(f1s)
        rows.append([k, steps or "none", *_rates(found), own_key, *published])
    out.table("table_1", "Table 1. Accuracy before and after protection", header, rows)
    out.text(
        "EER, threshold and F1 have everyone under one key; own-key EER gives each impostor a key of their own. "
        "The threshold has the best F1 on the validation people."
    )


def _attack(out: Output, grid: Grid) -> None:
    header = ["K", "T", "stolen key", "wrong key", "no template", "paper: BU-3DFE", "paper: FaceScape"]
    rows = []
    for cell in protected_cells(grid):
        published = paper.TABLE_2.get(cell, ((), ()))
        ours = [grid[cell]["attack"][attacker] for attacker in ("stolen_key", "wrong_key", "no_template")]
        rows.append(
            [*cell, *(_joined(percent(rate, decimals=0, sign="") for rate in rates) for rates in (*ours, *published))]
        )
    out.table(
        "table_2", "Table 2. Pre-image attack (CSA): % accepted at 0.5 / 0.75 / Table 1's threshold", header, rows
    )
    out.text(
        "The attacker holds a template and searches under its true key or under a wrong one; the control guesses the "
        "mean face. Each guess is then scored under the true key. The authors' attack draws a new key at every step, "
        "so their figures say nothing about a stolen key."
    )


def _without_gcn(out: Output, with_gcn: Grid, without_gcn: Grid) -> None:
    header = ["K", "T", "EER %", "threshold", "F1", "F1 with the GCN", "paper: F1"]
    rows = [
        [
            k,
            steps or "none",
            *_rates(found),
            _scores([with_gcn[k, steps]["f1"]]),
            _scores(paper.TABLE_3.get((k, steps), ())),
        ]
        for (k, steps), found in without_gcn.items()
    ]
    out.table("table_3", "Table 3. Without the GCN", header, rows)


def _losses(out: Output, best: dict[str, Any], cell: tuple[int, int]) -> None:
    header = ["training", "EER %", "threshold", "F1", "one face under two keys: mean absolute cosine"]
    variants = {"all losses": best} | best["ablations"]
    rows = [[name, *_rates(found), f"{found['two_key_cosine']:.3f}"] for name, found in variants.items()]
    out.table("losses", "The diffusion's losses at K = {}, T = {} (not in the paper)".format(*cell), header, rows)


def _rates(found: dict[str, Any]) -> list[str]:
    return [_points(found["eer"]), f"{found['threshold']:.2f}", _scores([found["f1"]])]


def _scores(f1s: Iterable[float]) -> str:
    return _joined(f"{one:.3f}" for one in f1s)


def _joined(cells: Iterable[str]) -> str:
    return " / ".join(cells)
