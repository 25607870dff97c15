"""A picture of a registration, so that people can see what was embedded."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from faceveil.embedders.mesh.alignment import Fit
from faceveil.embedders.mesh.raster import rasterise
from faceveil.embedders.mesh.reference import Reference
from faceveil.embedders.mesh.surface import Mesh, lengths

_PIXELS = 400
_LIGHT = np.array([0.3, 0.4, 0.866])
_WINDOW = (0.0, 10.0, 130.0)  # centre x, centre y and half the width, in mm
_RESIDUAL_RANGE = 3.0


def picture(scan: Mesh, fit: Fit, reference: Reference) -> bytes:
    """A PNG: the scan as it was placed, from the front and the side; the face as sampled; what the fit left over."""
    figure = Figure(figsize=(13, 3.9), layout="constrained")
    front, side, sampled, leftover = figure.subplots(1, 4)
    placed, face = Mesh(fit.pose.apply(scan.vertices), scan.triangles), reference.mesh(fit.depths)
    x, y, _ = face.vertices.T

    shade(front, placed, _WINDOW)
    front.plot(x, y, ",", color="tab:orange")
    front.set_title("Scan, with the graph's nodes")

    shade(side, Mesh(placed.vertices[:, ::-1] * [1, 1, -1], scan.triangles), (-70.0, *_WINDOW[1:]))
    middle = reference.points[(reference.rays[:, 0] > 0) & (reference.rays[:, 0] < 0.01)]
    side.plot(middle[:, 2], middle[:, 1], color="tab:orange", linewidth=1)
    side.set_title("With the average profile")

    shade(sampled, face, (0.0, 10.0, 80.0))
    sampled.plot(x[~fit.skin], y[~fit.skin], ".", color="tab:red", markersize=2)
    sampled.set_title(f"As sampled; red is filled in ({1 - fit.skin.mean():.0%})")

    colours = leftover.tripcolor(x, y, face.triangles, fit.residuals, cmap="coolwarm", shading="gouraud")
    colours.set_clim(-_RESIDUAL_RANGE, _RESIDUAL_RANGE)
    leftover.set(xlim=sampled.get_xlim(), ylim=sampled.get_ylim(), aspect=1, title="Distance from the fitted face")
    leftover.set_axis_off()
    figure.colorbar(colours, label="mm", shrink=0.7)

    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=100)
    return stream.getvalue()


def shade(axes: Axes, mesh: Mesh, window: tuple[float, float, float] | None = None) -> None:
    """Draws a mesh as seen from +z, in a square window given by its centre and half its width."""
    low, high = mesh.vertices[:, :2].min(axis=0), mesh.vertices[:, :2].max(axis=0)
    x, y, half = window or (*(low + high) / 2, 0.52 * (high - low).max())
    pixel = 2 * half / _PIXELS
    columns, rows, heights = np.ascontiguousarray((mesh.vertices - [x - half, y - half, 0]).T / pixel, np.float32)
    image = rasterise(columns, rows, heights, mesh.triangles, (_PIXELS, _PIXELS))
    down, across = np.gradient(np.where(np.isfinite(image), image, np.nan))
    normals = np.stack([-across, -down, np.ones_like(down)], axis=-1)
    light = normals @ _LIGHT / lengths(normals)
    axes.imshow(
        light, cmap="gray", vmin=-0.2, vmax=1.1, origin="lower", extent=(x - half, x + half, y - half, y + half)
    )
    axes.set_autoscale_on(False)
    axes.set_axis_off()
