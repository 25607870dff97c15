"""From a raw mesh to a face on the fixed graph, or to the reason why it holds none."""

import math

import numpy as np

from faceveil.embedders.mesh import quality
from faceveil.embedders.mesh.alignment import Fit, align
from faceveil.embedders.mesh.formats import read_scan
from faceveil.embedders.mesh.reference import Reference
from faceveil.embedders.mesh.search import candidate_poses
from faceveil.embedders.mesh.surface import Mesh, clean
from faceveil.errors import CaptureError, InputError

Units = str | float | None

MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "in": 25.4}
LEAST_AREA, MOST_AREA = 5e3, 3e6  # mm²: from a third of a face to more than a whole body

_GUESSED_UNITS = ("mm", "cm", "m")
_UNITS_HINT = "If it is not in mm, cm or metres, give --units (in, or the millimetres in one unit)."


def millimetres_per_unit(units: str | float) -> float:
    try:
        scale = MM_PER_UNIT.get(str(units).strip().lower()) or float(units)
    except (TypeError, ValueError):
        scale = math.nan
    if not 1e-9 < scale < 1e9:
        raise InputError(f"Unknown units '{units}'. Give mm, cm, m, in, or the number of millimetres in one unit.")
    return scale


def register_file(content: bytes, name: str, reference: Reference, units: Units = None) -> tuple[Mesh, Fit]:
    """`register` for a file's bytes; errors name the file."""
    mesh = read_scan(content, name)
    try:
        return register(mesh, reference, units)
    except CaptureError as error:
        raise CaptureError(f"Cannot use {name}: {error}", error.code) from None


def register(mesh: Mesh, reference: Reference, units: Units = None) -> tuple[Mesh, Fit]:
    """The cleaned scan in millimetres, and the face that was found in it."""
    scales = [millimetres_per_unit(name) for name in (_GUESSED_UNITS if units is None else [units])]
    mesh = clean(mesh)
    areas, centred = mesh.areas(), mesh.vertices - np.median(mesh.vertices[:: len(mesh.vertices) // 1000 + 1], axis=0)
    scales = [scale for scale in scales if LEAST_AREA <= areas.sum() * scale**2 <= MOST_AREA]
    hint = _UNITS_HINT if units is None else "Check --units."
    if not scales:
        raise CaptureError(f"its surface is too small or too large for a face, a head or a bust. {hint}", "no_face")
    doubtful = []
    for scale in scales:
        scan = Mesh((centred * scale).astype(np.float32), mesh.triangles)
        for pose in candidate_poses(scan, areas * scale**2, reference):
            fit = align(scan, pose, reference)
            doubt, problem = quality.doubt(fit, reference), quality.fault(fit, reference)
            if doubt < quality.SURELY_A_FACE and problem is None:
                return scan, fit
            if doubt < quality.NOT_A_FACE:
                doubtful.append((doubt, problem, scan, fit))
    if not doubtful:
        raise CaptureError(f"no face was found in it. Scan the whole face from the front. {hint}", "no_face")
    _, problem, scan, fit = min(doubtful, key=lambda entry: (entry[1] is not None, entry[0]))
    if problem is not None:
        raise CaptureError(problem, "poor_quality")
    return scan, fit
