"""The whole reproduction: split the people, run the grid, write the tables and figures."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from faceveil.fitting.mesh.faces import Faces
from faceveil.fitting.mesh.morphable import Morphable
from faceveil.fitting.mesh.simulator import Conditions, scan_files
from faceveil.reproduce.gft_gcn.experiment import Data, Task, Workload, run_task
from faceveil.reproduce.gft_gcn.figures import draw_figures
from faceveil.reproduce.gft_gcn.measures import balanced_pairs, scan_stages
from faceveil.reproduce.gft_gcn.tables import Grid, write_tables
from faceveil.reproduce.output import Output

TITLE = "GFT-GCN on unseen people"


def reproduce(faces: Faces, origin: str, morphable: Morphable, settings: Workload, out: Output) -> dict[str, Any]:
    """Fills `out` with Tables 1-3 and Figures 3-8 for `faces`, which `origin` describes, and returns the numbers.

    Figures 7 and 8 use a face from `morphable`, so that no real person is pictured.
    """
    parts = faces.split(settings.seed)
    generator = np.random.default_rng(settings.seed)
    data = Data(
        features=tuple(part.features(max(settings.coefficients)) for part in parts),
        codes=tuple(part.codes for part in parts),
        validation_pairs=balanced_pairs(parts[1].codes, generator),
        test_pairs=balanced_pairs(parts[2].codes, generator),
    )
    tasks = [Task(k, gcn) for gcn in (True, False) for k in settings.coefficients]
    finished = out.grid("Training and testing", partial(run_task, data, settings), tasks)
    grids: dict[bool, Grid] = {True: {}, False: {}}
    for task, by_steps in zip(tasks, finished, strict=True):
        grids[task.gcn] |= {(task.coefficients, int(steps)): found for steps, found in by_steps.items()}

    people = [int(part.codes.max()) + 1 for part in parts]
    pairs = len(data.test_pairs.match)
    out.text(
        f"{len(faces):,} scans, {origin}. {people[0]:,} people train, {people[1]:,} validate and {people[2]:,} test, "
        f"with {pairs:,} match and {pairs:,} mismatch pairs. The paper's figures are BU-3DFE / FaceScape. Its authors' "
        "code tests each person's model on its training scans, so they do not compare directly."
    )
    write_tables(out, grids[True], grids[False], settings.ablated)

    scan = next(scan_files(morphable, 0, 1, conditions=Conditions("native", noise=0, expressions=0, holes=0)))
    face, stages = scan_stages(scan, faces.reference, settings.coefficients)
    draw_figures(out, grids[True], face, stages)
    return {
        "origin": origin,
        "settings": asdict(settings),
        "people": dict(zip(("training", "validation", "test"), people, strict=True)),
        "test_pairs": 2 * pairs,
        "cells": [
            {"gcn": gcn, "coefficients": k, "steps": steps} | found
            for gcn, grid in grids.items()
            for (k, steps), found in grid.items()
        ],
        "seconds": stages,
    }
