"""Users' text, rates and tables as a reader sees them."""

import re
from collections.abc import Iterable, Sequence

# Characters that steer a terminal, break or reorder a line, or cannot be seen. Scripts and emoji need the joiners and
# variation selectors, and flags their tags, so those count only where they have nothing to act on.
HIDDEN = (
    r"[\x00-\x1f\x7f-\x9f\xad\u061c\u115f\u1160\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\u3164\ud800-\udfff"
    r"\ufeff\uffa0\ufff9-\ufffb]"
    r"|(?<![^\x00-\x7f])[\u200c\u200d\ufe00-\ufe0f]++(?![^\x00-\x7f])"
    r"|(?<![\U0001f3f4\U000e0000-\U000e007f])[\U000e0000-\U000e007f]+"
)

UNSUPPORTED = "not measurable"


def shown(name: object) -> str:
    """A path, id or label as one line that is safe to print: its hidden characters are spelt as in Python."""
    text = str(name)
    if text.isascii() and text.isprintable():
        return text
    return re.sub(HIDDEN, lambda hidden: ascii(hidden[0])[1:-1], text)


def os_text(name: str) -> str:
    """An argument or a file's name as text. Bytes that the locale could not decode are read as UTF-8."""
    return re.sub(
        r"[\udc80-\udcff]+", lambda raw: raw[0].encode(errors="surrogateescape").decode(errors="surrogateescape"), name
    )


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
