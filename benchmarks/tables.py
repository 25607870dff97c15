"""Reading and writing tables, beside the pandas code that would do the same."""

import json
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Result, Size, measure, measure_command
from faceveil import inputs
from faceveil.embeddings import Embeddings

DIMENSION = 512
ROWS = {"small": 1_000, "usual": 100_000, "large": 1_000_000}
AS_TEXT = {"dtype": {"subject": str}, "keep_default_na": False}


def run(size: Size, folder: Path) -> Iterator[Result]:
    rows = ROWS[size]
    yield from _csv(_people(rows), folder)
    yield from _vectors_in_cells(_people(rows // 5), folder)
    yield from _workbook(_people(rows // 100), folder)
    yield from _parquet(_people(rows), folder)


def _people(rows: int) -> Embeddings:
    vectors = np.random.default_rng(0).standard_normal((rows, DIMENSION), np.float32) / np.float32(DIMENSION**0.5)
    return Embeddings(vectors, [f"{row:07}" for row in range(rows)])


def _spread(people: Embeddings) -> pd.DataFrame:
    return pd.DataFrame(people.vectors).add_prefix("e").assign(subject=people.subjects)


def _shape(people: Embeddings) -> str:
    return f"{len(people):,} x {DIMENSION}"


def _reading(feature: str, people: Embeddings, path: Path, peers: dict[str, Callable[[], object]]) -> Iterator[Result]:
    ours = measure(partial(inputs.read, path), repeats=3)
    for name, peer in peers.items():
        yield Result(feature, "API", _shape(people), ours, name, measure(peer))
    path.unlink()


def _csv(people: Embeddings, folder: Path) -> Iterator[Result]:
    path, part = folder / "people.csv", _spread(people.take(slice(len(people) // 50)))
    theirs = measure(lambda: part.to_csv(path, index=False), scale=50)
    ours = measure(lambda: inputs.write(people, path))
    yield Result("Write CSV", "API", _shape(people), ours, "pandas.to_csv", theirs, "peer run on 2% and scaled")

    def with_pandas(engine: str) -> object:
        return pd.read_csv(path, engine=engine, **AS_TEXT).drop(columns="subject").to_numpy(np.float32)

    peers = {"pandas.read_csv": partial(with_pandas, "c"), "pandas, pyarrow engine": partial(with_pandas, "pyarrow")}
    yield from _reading("Read CSV, a column per dimension", people, path, peers)


def _vectors_in_cells(people: Embeddings, folder: Path) -> Iterator[Result]:
    lines, cells = folder / "people.jsonl", folder / "pgvector.csv"
    inputs.write(people, lines)
    with lines.open() as file:
        records = (line.rstrip("}\n").split('"embedding": ') for line in file)
        inputs.write_rows(cells, ["subject", "embedding"], zip(people.subjects, (r[1] for r in records), strict=True))

    def from_cells() -> object:
        return np.array([json.loads(cell) for cell in pd.read_csv(cells, **AS_TEXT)["embedding"]], np.float32)

    def from_lines() -> object:
        return np.array(pd.read_json(lines, lines=True, dtype=False)["embedding"].tolist(), np.float32)

    yield from _reading("Read CSV, pgvector cells", people, cells, {"pandas.read_csv and json.loads": from_cells})
    yield from _reading("Read JSON Lines", people, lines, {"pandas.read_json": from_lines})


def _workbook(people: Embeddings, folder: Path) -> Iterator[Result]:
    path = folder / "people.xlsx"
    _spread(people).to_excel(path, index=False)
    peers = {
        f"pandas.read_excel, {name}": partial(pd.read_excel, path, engine=name) for name in ("openpyxl", "calamine")
    }
    yield from _reading("Read xlsx", people, path, peers)


def _parquet(people: Embeddings, folder: Path) -> Iterator[Result]:
    """Ten times the rows, as another program writes them. Each reader gets a process, so its memory is its own."""
    path = folder / "people.parquet"
    offsets = np.arange(len(people) + 1, dtype=np.int32) * DIMENSION
    table = pa.table(
        {"subject": people.subjects, "embedding": pa.ListArray.from_arrays(offsets, people.vectors.ravel())}
    )
    with pq.ParquetWriter(path, table.schema, use_dictionary=False) as writer:
        for _ in range(10):
            writer.write_table(table)
    ours = "from faceveil import inputs\nfor batch in inputs.read_batches('people.parquet'): pass"
    theirs = (
        "import numpy, pyarrow.parquet\n"
        "for batch in pyarrow.parquet.ParquetFile('people.parquet').iter_batches():\n"
        "    numpy.stack(batch.to_pandas()['embedding'])"
    )
    costs = [measure_command(sys.executable, "-c", code, folder=folder) for code in (ours, theirs)]
    shape, note = f"{10 * len(people):,} x {DIMENSION}", "start-up included; only faceveil checks the rows"
    yield Result("Stream Parquet", "API", shape, costs[0], "pyarrow batches to pandas", costs[1], note)
    path.unlink()
