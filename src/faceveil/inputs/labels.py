"""Ids and labels as text, and keeping that text from running as a spreadsheet formula."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from faceveil.embeddings import MAX_SUBJECT_BYTES, canonical_text, subject_fault
from faceveil.inputs.options import Unreadable

_UNKNOWN = {"na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "unknown", "?", "-"}
# Apostrophes already there get one more, so that taking one off always gives the text back.
_FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]| *[\t\r])")
_SIGNED_NUMBER = re.compile(r"[+-][\d.]*%?")
_ROUNDED_BY_EXCEL = re.compile(r"\d[.,]\d{2,5}E\+(1[1-9]|2\d)")  # several people would share this id
_EXACT_DIGITS = 15
_SURELY_SHORT = MAX_SUBJECT_BYTES // 12  # a character normalises to at most three, of four bytes each


def escape_formula(text: str, *, keep_numbers: bool = False) -> str:
    """A CSV cell that no spreadsheet will run. `keep_numbers` spares figures such as -0.5 and +3%; ids are text."""
    if keep_numbers and _SIGNED_NUMBER.fullmatch(text):
        return text
    return "'" + text if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    """The inverse of `escape_formula`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def are_plain_ids(cells: Sequence[Any]) -> bool:
    """Whether `subject_text` has nothing to say about any of these. Many times faster than asking it."""
    if set(map(type, cells)) != {str}:
        return False
    joined = "".join(cells)
    return (
        all(map(str.strip, cells))
        and max(map(len, cells)) <= _SURELY_SHORT
        and joined.isprintable()
        and "E+" not in joined
    )


def subject_text(cell: object) -> str:
    """The id in a cell. Text stays as it is; only a format with number types can hold a number."""
    too_long = isinstance(cell, float) and abs(cell) >= 10**_EXACT_DIGITS
    if too_long or (isinstance(cell, str) and _ROUNDED_BY_EXCEL.fullmatch(cell)):
        raise Unreadable("the subject id was stored as a number too long to keep its digits; store ids as text")
    if not (cell is None or isinstance(cell, str | bytes | float | UUID) or type(cell) is int):
        raise Unreadable(f"the subject id is a {type(cell).__name__} value; store ids as text")
    subject = _text(cell)
    # A table may name people who are already enrolled, so the rule for new ids is left to enrolment.
    if fault := subject_fault(subject, new=False):
        raise Unreadable(f"{fault}; correct the id or remove the row")
    return subject


def label_text(cell: object) -> str:
    """One spelling for ' Female', 'FEMALE' and 'female.', or for 31 and 31.0; '' for unknown."""
    label = " ".join(unicodedata.normalize("NFKC", _text(cell)).casefold().split()).rstrip(".")
    return "" if label in _UNKNOWN else re.sub(r"^(\d+)[.,]0+$", r"\1", label)


def model_text(cell: object) -> str:
    return _text(cell) if label_text(cell) else ""


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    try:
        return canonical_text(cell)
    except UnicodeDecodeError:
        raise Unreadable("an id or label is raw bytes; store it as text") from None
