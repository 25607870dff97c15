"""From a 3D scan's file to its template, beside trimesh and the paper's features on the scan's own graph."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

import faceveil as fv
from benchmarks.harness import FACEVEIL, Result, Size, measure, measure_command
from faceveil.embedders.mesh import load_model
from faceveil.embedders.mesh.formats.polygons import joined
from faceveil.embedders.mesh.spectral import gft
from faceveil.embedders.mesh.surface import Mesh, rotations
from faceveil.fitting.mesh.morphable import load_morphable
from faceveil.fitting.mesh.simulator import person, range_scan
from faceveil.profile.calibration import Calibration

_SCAN_VERTICES = {"small": 2_000, "usual": 10_000, "large": 100_000}
_HUGE_VERTICES = {"small": 20_000, "usual": 1_000_000, "large": 4_000_000}  # the limit is five million
_PUBLISHED = "trimesh, then the paper's GFT on the scan's own graph (K = 25, no alignment)"
_PUBLISHED_SCRIPT = (
    "import sys, numpy as np, trimesh; from faceveil.embedders.mesh.spectral import Mesh, gft;"
    "scan = trimesh.load_mesh(sys.argv[1]); gft(Mesh(np.array(scan.vertices), np.array(scan.faces)), 25)"
)


def published(path: Path) -> None:
    scan = trimesh.load_mesh(path)
    gft(Mesh(np.array(scan.vertices), np.array(scan.faces)), 25)


def run(size: Size, folder: Path) -> Iterator[Result]:
    model, key = load_model(), fv.Key.generate()
    profile = fv.Profile(model.dimension, Calibration(0.5), model.id)

    def template(path: Path) -> None:
        profile.protect(model.embed(path.read_bytes(), path.name), key)

    frontal = _save(_face(_SCAN_VERTICES[size]), folder / "frontal.obj")
    label = f"OBJ, {_SCAN_VERTICES[size]:,} vertices"
    ours, theirs = (measure(partial(work, frontal), repeats=5) for work in (template, published))
    yield Result("Scan to template", "API", f"{label}, frontal", ours, _PUBLISHED, theirs)

    bust = _save(_turned_bust(_face(_SCAN_VERTICES[size])), folder / "bust.obj")
    ours, theirs = measure(partial(template, bust), repeats=3), measure(partial(_align_with_trimesh, bust, size))
    peer = "trimesh: load, and ICP of the average face from 24 starts (12 at the small size); no features"
    yield Result("Scan to template", "API", f"{label} on a bust, any pose", ours, peer, theirs)

    ours = measure_command(*FACEVEIL, "embed", frontal, "-o", folder / "scan.npz", folder=folder)
    theirs = measure_command(sys.executable, "-c", _PUBLISHED_SCRIPT, frontal, folder=folder)
    yield Result("Embed a scan", "CLI", f"{label}, frontal", ours, _PUBLISHED, theirs)

    huge = _face(_HUGE_VERTICES[size])
    for suffix in ("ply", "obj") if size != "large" else ("ply",):
        path = _save(huge, folder / f"huge.{suffix}")
        ours, theirs = measure(partial(template, path)), measure(partial(_clean_with_trimesh, path))
        label = f"{suffix.upper()}, {len(huge.vertices):,} vertices"
        yield Result("Scan to template", "API", label, ours, "trimesh: load, weld and find the pieces only", theirs)


def _face(vertices: int) -> Mesh:
    morphable = load_morphable(None)
    face = Mesh(person(morphable, np.random.default_rng(1)), morphable.triangles)
    halvings = int(np.log(max(vertices / 20_000, 1)) / np.log(4) + 0.99)
    face = range_scan(face, np.sqrt(face.area_vectors()[:, 2].sum() * 4**halvings / vertices))
    for _ in range(halvings):
        face = Mesh(*trimesh.remesh.subdivide(face.vertices, face.triangles))
    return face


def _turned_bust(face: Mesh) -> Mesh:
    ball = trimesh.creation.icosphere(4)
    parts = [([75, 105, 85], [0, 15, -135]), ([210, 70, 100], [0, -190, -150])]
    bust = joined([face, *(Mesh(ball.vertices * radii + centre, ball.faces) for radii, centre in parts)])
    return Mesh(bust.vertices @ rotations(np.array([1.0, 2.0, -0.7])), bust.triangles)


def _save(mesh: Mesh, path: Path) -> Path:
    trimesh.Trimesh(mesh.vertices, mesh.triangles, process=False).export(path)
    return path


def _align_with_trimesh(path: Path, size: Size) -> None:
    face, scan = load_model().reference.points[:: 100 if size == "small" else 10], trimesh.load_mesh(path).vertices
    for turn in Rotation.create_group("T" if size == "small" else "O"):
        trimesh.registration.icp(turn.apply(face) + scan.mean(axis=0), scan, reflection=False, scale=False)


def _clean_with_trimesh(path: Path) -> None:
    trimesh.graph.connected_component_labels(trimesh.load_mesh(path).face_adjacency)
