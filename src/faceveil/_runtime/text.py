"""Rates and tables as a reader sees them."""

from collections.abc import Iterable, Sequence

from faceveil._runtime.paths import shown

UNSUPPORTED = "not measurable"


def percent(rate: float | None, *, decimals: int | None = None, sign: str = "%") -> str:
    """Two or three digits, but never 0% or 100% for a rate that is not. `decimals` is for a paper's own format."""
    if rate is None:
        return UNSUPPORTED
    if decimals is not None:
        return f"{100 * rate:.{decimals}f}{sign}"
    if 0 < rate < 1e-6:
        return f"<0.0001{sign}"
    if 0.9995 <= rate < 1:
        return f"{min(100 * rate, 99.99):.2f}{sign}"
    return f"{100 * rate:.{2 if rate < 0.01 else 3}g}{sign}"


def decimal(value: float | None) -> str:
    return UNSUPPORTED if value is None else f"{value:.3f}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [list(header), *([shown(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
