"""A 3D model's error rates on raw scans of unseen simulated people.

Run: python -m benchmarks.mesh_accuracy MORPHABLE_MODEL TRAINED, where TRAINED is the folder that
`faceveil train --simulate` wrote with its defaults. The training set in it also fits the LDA baseline.
"""

import sys
from pathlib import Path

import numpy as np

import faceveil as fv
from faceveil._runtime.text import percent, table
from faceveil.embedders.mesh import load_model
from faceveil.embeddings import unit
from faceveil.fitting.mesh.faces import simulate_faces, simulated_set
from faceveil.fitting.mesh.gcn import fit_lda
from faceveil.fitting.mesh.morphable import load_morphable
from faceveil.fitting.mesh.simulator import Conditions
from faceveil.fitting.thresholds import trial_keys
from faceveil.metrics.pairs import pair_scores

SETS = {
    "range": Conditions("range"),
    "decimated": Conditions("decimated"),
    "range, 1 mm change": Conditions("range", change=1.0),
}
TEST_SEED = 2000


def main(morphable_path: str, trained: str) -> None:
    morphable, model = load_morphable(morphable_path), load_model(Path(trained, "model.safetensors"))
    count = model.network.coefficients
    training, validation, _ = simulated_set(morphable, 5000, 4, Path(trained, "checkpoints")).split()
    lda = fit_lda(training.features(count), training.codes, validation.features(count), validation.codes)
    profile, keys = fv.Profile.load(Path(trained, "profile.safetensors")), trial_keys(2, 0)

    rows = []
    for name, conditions in SETS.items():
        faces = simulate_faces(
            morphable, 100, 10, TEST_SEED, conditions=conditions, reference=model.reference, from_files=True
        )
        features = faces.features(count)
        embeddings = model.network.apply(features)
        first, second = (unit(profile.transform(embeddings, key)) for key in keys)
        linear, network, diffused = (pair_scores(v, faces.codes) for v in (lda.apply(features), embeddings, first))
        rates = linear.eer(), network.eer(), diffused.eer(), 1 - linear.tmr_at_fmr(1e-4), 1 - network.tmr_at_fmr(1e-4)
        linkage = np.abs(np.vecdot(first, second)).mean()
        rows.append([name, len(faces.refused), *map(percent, rates), f"{linkage:.3f}"])
    misses = "LDA FNMR at FMR 0.01%", "GCN FNMR at FMR 0.01%"
    print(table(["Scans", "Refused", "LDA EER", "GCN EER", "Diffusion EER", *misses, "|cos|, two keys"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
