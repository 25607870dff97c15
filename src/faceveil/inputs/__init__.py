"""Reading and writing tables of face vectors."""

from faceveil.inputs.batches import Batch, RowFault
from faceveil.inputs.labels import escape_formula
from faceveil.inputs.reading import read, read_batches, read_sample
from faceveil.inputs.writing import check_destination, write, write_rows

__all__ = [
    "Batch",
    "RowFault",
    "check_destination",
    "escape_formula",
    "read",
    "read_batches",
    "read_sample",
    "write",
    "write_rows",
]
