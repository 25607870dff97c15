"""The plot of leakage against EER."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def draw_leakage(axes: "Axes", section: dict[str, Any]) -> None:
    """Draws what `measure_leakage` returned. Lower and further left is better."""
    for (method, points), marker in zip(section["curves"].items(), "os^", strict=False):
        axes.plot(*zip(*map(_percent, points), strict=True), marker=marker, markersize=4, label=method)
    if point := section["point"]:
        axes.plot(*_percent(section["unprotected_point"]), "D", color="grey", label="no erasure")
        axes.plot(*_percent(point), "*", color="black", markersize=13, label="this profile")
        strongest = point | {"leakage": section["mean"]["stolen_key"]}
        axes.plot(*_percent(strongest), "*", color="black", fillstyle="none", markersize=13, label="its best attacker")
    axes.axhline(100 * section["mean"]["chance"], color="grey", linestyle=":", label="chance")
    axes.set(xlabel="EER (%)", ylabel="Leakage (balanced accuracy, %)", xlim=(0, None), ylim=(None, 102))
    axes.legend(fontsize="small")


def _percent(point: dict[str, Any]) -> tuple[float, float]:
    return 100 * point["eer"], 100 * point["leakage"]
