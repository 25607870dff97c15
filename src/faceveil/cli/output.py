"""Printing. Users' text goes out as plain text, never as markup."""

import json
import sys
from typing import Annotated, Any

import typer

from faceveil._runtime.text import shown

JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def emit(as_json: bool, data: Any, text: str) -> None:
    """Print a command's result in the form asked for. JSON is ASCII, and so exact in every locale."""
    print(json.dumps(data, indent=2, allow_nan=False) if as_json else text)


def note(text: str) -> None:
    """Print one line that is not the result."""
    print(shown(text), file=sys.stderr)
