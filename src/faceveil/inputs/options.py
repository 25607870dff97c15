"""What a user can say about a table, the limits on tables, and how a reader refuses one."""

from collections.abc import Sequence
from dataclasses import dataclass

MAX_ROW_CHARACTERS = 16_000_000
MAX_UNSTREAMED_BYTES = 2_000_000_000  # for what has to be loaded whole
MAX_SHEET_CELLS = 100_000_000
MAX_COLUMNS = 20_000

SAMPLE_ROWS = 64  # the columns' roles are decided on the first rows
BATCH_ROWS = 4096

BYTE_TYPES = ("float16", "float32", "float64")

PICKLE_ADVICE = (
    "faceveil never loads pickles, because they can run code. If you made it yourself, load it in Python and save "
    "it with numpy.savez('people.npz', embeddings=numpy.stack(vectors), subject=numpy.array(ids, dtype=str))"
)


@dataclass(frozen=True)
class Options:
    subject: str | None = None
    vector: str | None = None
    attributes: Sequence[str] | None = None
    dtype: str | None = None
    sheet: str | None = None


class Unreadable(Exception):
    """Why a row or a whole table cannot be read, as a clause to follow the file's name. It never quotes a value."""

    def __init__(self, reason: str, row: int | None = None) -> None:
        super().__init__(reason)
        self.reason, self.row = reason, row


def option(keyword: str) -> str:
    """An option as both the command line and Python spell it."""
    flag = f"{keyword.removesuffix('s')}-column" if keyword in ("subject", "vector", "attributes") else keyword
    return f"--{flag} ({keyword}= in Python)"


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise Unreadable(f"the table has over {MAX_COLUMNS:,} columns. Give each face a row, not a column")


def check_unstreamed_size(size: int, kind: str) -> None:
    if size > MAX_UNSTREAMED_BYTES:
        raise Unreadable(
            f"{kind} is loaded whole, and this one is over the limit of {MAX_UNSTREAMED_BYTES:,} bytes. "
            "Split it, or save it as Parquet, CSV or JSON Lines, which have no limit"
        )
