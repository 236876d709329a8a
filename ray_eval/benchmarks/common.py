"""What the built-in benchmarks share: their pinned files, and the fields that most rows have."""

import tomllib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from ray_eval.core.benchmark import Download, Split
from ray_eval.core.row_errors import map_rows
from ray_eval.core.rows import Row
from ray_eval.core.sample import Sample
from ray_eval.data.files import read_rows

# Room for a reasoning model to think. A smaller window gives a reply what it has left.
REASONING_TOKENS = 32_768

_PINS = tomllib.loads(Path(__file__).with_name("pins.toml").read_text(encoding="utf-8"))
# The forms in which people have a table that they must bring. The last is Google Sheets' export.
_FORMS = ("{}.json", "{}.jsonl", "{}.parquet", "{}.xlsx", "{}.csv", "data/{}-*", "{}-*.parquet")
_FORMS_OF_COPIES = (*_FORMS, "default/{}/*.parquet", "{}.xlsx - *.csv")


def pinned(benchmark: str) -> dict[str, Split]:
    """Return the benchmark's splits, as `pins.toml` has them."""
    return {name: _split(**keys) for name, keys in _PINS[benchmark].items()}


def _split(rows: int, fingerprint: str | None = None, files: Any = None, **file: Any) -> Split:
    return Split(tuple(_download(**it) for it in files or [file]), rows, fingerprint)


def _download(path: str, stems: Sequence[str] = (), **keys: Any) -> Download:
    folder, _, name = path.partition("/")
    names = [name.rpartition(".")[0], *stems] if stems else []
    copies = (f"{folder}/{form.format(it)}" for it in names for form in _FORMS_OF_COPIES)
    return Download(path, other_paths=(*keys.pop("other_paths", ()), *copies), **keys)


def each_row(
    sample: Callable[[Row, int], Sample], *columns: str, under: str = ""
) -> Callable[[Path, str], list[Sample]]:
    """Make a loader that gives `sample` each row and its number from 0, as `read_rows` has them."""
    return lambda path, subset: map_rows(sample, read_rows(path, columns, under=under), count())


def sample_id(row: Row, number: int, subset: str = "", column: str = "id") -> str:
    """Return the data's own id if it has one, else the row's number from 0."""
    name = row.filled(column, str(number))
    return f"{subset}/{name.removeprefix(f'{subset}/')}" if subset else name


def own_id(row: Row, *columns: str) -> str:
    """Return the id in the first of those columns that the row has, or else empty text."""
    return row.text(column).strip() if (column := row.column(*columns)) in row.cells else ""


def with_unique_ids(samples: Iterable[Sample]) -> list[Sample]:
    """Keep the samples' ids if all are there and unique, and else number the samples from 0."""
    rows = list(samples)
    if len({sample.id for sample in rows} - {""}) == len(rows):
        return rows
    return [replace(sample, id=str(number)) for number, sample in enumerate(rows)]


def solution(row: Row, column: str) -> str:
    """Return the row's worked solution. It is not scored, so no cell is refused."""
    cell = row.cells.get(column) or ""
    return str(cell[0] if isinstance(cell, list) else cell).strip()
