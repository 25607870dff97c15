"""The audit in a screenful of plain text."""

import textwrap

from faceveil.auditing.estimates import Section
from faceveil.auditing.report import tables
from faceveil.auditing.report.tables import Table
from faceveil.auditing.words import level

_WIDTH = 100


def summarise(results: Section) -> str:
    data = results["data"]
    blocks = [f"Audit of {results['name']} on {data['rows']:,} samples of {data['people']:,} people"]
    for verdict in results["verdicts"]:
        blocks.append(f"{level(verdict).upper():9}{verdict['title']}\n{_wrapped(verdict['text'], ' ' * 9)}")
    blocks.append(_plain(tables.accuracy(results)))
    if results["comparison"]:
        blocks.append(_plain(tables.comparison(results)))
    blocks += [_wrapped(f"Note: {note}", "") for note in results["notes"]]
    return "\n\n".join(blocks)


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=indent, subsequent_indent=indent)


def _plain(table: Table) -> str:
    lines = [table.header, *([cell if isinstance(cell, str) else cell[0] for cell in row] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
