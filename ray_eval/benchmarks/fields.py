"""Fields that many benchmarks' rows have, such as an id, options and the right one."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pydantic import JsonValue

from ray_eval.core.generation import Reply
from ray_eval.core.rows import Row
from ray_eval.core.sample import Sample
from ray_eval.scoring.parsing.labels import Labels


def sample_id(row: Row, number: int, subset: str = "", column: str = "id") -> str:
    """The data's own id if it has one, else the row's number from 0."""
    name = row.filled(column, str(number))
    return f"{subset}/{name.removeprefix(f'{subset}/')}" if subset else name


def own_id(row: Row, *columns: str) -> str:
    """Empty if the row has none."""
    return row.text(column).strip() if (column := row.column(*columns)) in row.cells else ""


def with_unique_ids(samples: Iterable[Sample]) -> list[Sample]:
    """Their own ids if each has one that no other has, else the rows' numbers from 0."""
    rows = list(samples)
    if len({sample.id for sample in rows} - {""}) == len(rows):
        return rows
    return [replace(sample, id=str(number)) for number, sample in enumerate(rows)]


def first_text(items: Sequence[JsonValue]) -> str:
    """Of several predicted answers the first counts, as in the published evaluations."""
    if items and isinstance(items[0], list | dict):
        raise ValueError("give the answer as text.")
    return "".join(Row("", {"": [*items[:1]]}).lines(""))


def predicted_labels(items: Sequence[JsonValue], labels: Labels) -> list[str] | None:
    listed = ", ".join(map(str, items))
    if re.fullmatch(r"[\d., ]+", listed):
        raise ValueError("give the labels' names, since numberings differ.")
    return labels.final(Reply.announcing(listed))


def solution(row: Row, column: str) -> str:
    """It is not scored, so no cell is refused."""
    cell = row.cells.get(column) or ""
    return str(cell[0] if isinstance(cell, list) else cell).strip()
