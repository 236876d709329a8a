"""A run's scored rows: `parts/` while it goes on, `samples/` once it is finalised."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ray_eval.core.cell import UNSCORED, Cell, CellName, Grade, JudgeVerdict, Status
from ray_eval.core.generation import Runtime
from ray_eval.core.items import GenerationResult, WorkItem
from ray_eval.core.keys import digest, judged_score_key
from ray_eval.core.sample import Answer
from ray_eval.store import FileInfo, in_parallel
from ray_eval.store.runs import Run
from ray_eval.store.sorting import Positions, in_order
from ray_eval.store.tables import (
    REPLIES,
    SAMPLES,
    generation_row,
    get_row_groups,
    get_table,
    get_tables,
    put_row_groups,
    put_table,
    runtimes_of,
    stacked,
)

_PART_ROWS = 512
# With more in its parts, a cell is worth a process of its own.
_LARGE_CELL_BYTES = 4 * 2**20
# What a judge, or a look at the whole cell, may change of a row.
_OUTCOME = ("status", "scores", "error", "values", "judge", "verdict", "score_key")


def to_table(cell: Cell, graded: Sequence[tuple[GenerationResult, Grade]]) -> pa.Table:
    return pa.Table.from_pylist([_row(cell, *pair) for pair in graded], SAMPLES)


def write_part(run: Run, cell: CellName, table: pa.Table) -> None:
    # Named by content, so that a retried task overwrites its own part and no other.
    name = digest(table["score_key"].to_pylist(), table["status"].to_pylist())
    put_table(run.store, run.key(f"parts/{digest(cell)}/{name}.parquet"), table)


def write_replies(run: Run, cell: CellName, source: Run) -> list[str]:
    """Copy another run's replies into parts of a bounded size, and return each row's part."""
    parts: list[str] = []
    for group in get_row_groups(source.store, samples_key(source, cell), REPLIES.names):
        table = stacked(REPLIES, [group], REPLIES.names)
        for start in range(0, len(table), _PART_ROWS):
            key = run.key(f"parts/replies/{digest(cell)}-{len(parts)}.parquet")
            put_table(run.store, key, piece := table.slice(start, _PART_ROWS))
            parts += [key] * len(piece)
    return parts


def discard(run: Run, cell: CellName, score_keys: Collection[str]) -> None:
    """Take those rows out of the cell's parts, so that they count as not yet scored."""

    def rewrite(entry: FileInfo) -> None:
        table = get_table(run.store, entry.key)
        kept = table.filter([key not in score_keys for key in table["score_key"].to_pylist()])
        if not len(kept):
            run.store.delete(entry.key)
        elif len(kept) < len(table):
            write_part(run, cell, kept)
            run.store.delete(entry.key)

    if score_keys:
        in_parallel(rewrite, _parts(run, cell))


def runtimes_by_key(run: Run, cell: CellName) -> Iterator[tuple[str, Runtime]]:
    """Give the score key of each row that has a reply, and what made the reply."""
    table = _read_parts(run, cell, ["score_key", "runtime", "generated_at"])
    table = table.filter(table["generated_at"].is_valid())
    return zip(table["score_key"].to_pylist(), runtimes_of(table), strict=True)


def distinct_runtimes(table: pa.Table) -> set[Runtime]:
    return set(runtimes_of(table.select(["runtime"]).filter(table["generated_at"].is_valid())))


def tried(run: Run, cell: CellName) -> tuple[set[str], set[tuple[str, str]]]:
    """Return the score keys that are scored, and the id and error of each try that failed."""
    rows = _read_parts(run, cell, ["score_key", "status", "id", "error"]).to_pylist()
    scored = {row["score_key"] for row in rows if row["status"] not in UNSCORED}
    return scored, {(row["id"], row["error"]) for row in rows if row["status"] in UNSCORED}


def predictions(run: Run, cell: CellName) -> dict[str, str]:
    """Map score keys to predictions. The earliest counts, so one in use never changes."""
    table = _read_parts(run, cell, ["score_key", "prediction", "scored_at"]).drop_null()
    rows = table.sort_by([("scored_at", "descending")]).to_pylist()
    return {row["score_key"]: row["prediction"] for row in rows}


@dataclass(frozen=True)
class Collected:
    """A row for each of a cell's items, in their order, without its long texts."""

    run: Run
    cell: CellName
    table: pa.Table
    parts: Sequence[FileInfo]
    # The rows of the items that no part has.
    gaps: pa.Table
    # For each row of the parts and then of the gaps, its item's position, or -1 if another won.
    positions: Positions

    @property
    def is_large(self) -> bool:
        return sum(part.size for part in self.parts) > _LARGE_CELL_BYTES


def collect(
    run: Run,
    cell: Cell,
    items: Sequence[WorkItem],
    why_missing: Exception | None = None,
    more: Sequence[str] = (),
) -> Collected:
    """Choose the best row for each item. `more` names other columns to read."""
    missing = Grade(Status.ERROR, error=str(why_missing or "no result reached the store"))
    columns, parts = (
        [*_OUTCOME, "scored_at", "runtime", "generated_at", *more],
        _parts(run, cell.name),
    )
    stored = _read(run, parts, columns)
    keys = pa.array([item.score_key for item in items], pa.string())
    absent = np.flatnonzero(pc.invert(pc.is_in(keys, stored["score_key"])))
    gaps = to_table(cell, [(GenerationResult(items[at]), missing) for at in absent])
    table = pa.concat_tables([stored, gaps.select(columns)])

    order = best_first(table)
    best = order[pc.index_in(keys, table["score_key"].take(order)).to_numpy()]
    positions = np.full(len(table), -1)
    positions[best] = np.arange(len(items))
    return Collected(run, cell.name, table.take(best), parts, gaps, positions)


def best_first(table: pa.Table) -> Positions:
    """Order rows that may be of one sample: a score beats an error, and a late row an early one."""
    is_scored = ~np.isin(table["status"].to_numpy(), [*map(str, UNSCORED)])
    order: Positions = np.lexsort([table["scored_at"].cast(pa.int64()).to_numpy(), is_scored])
    return order[::-1]


def write_samples(collected: Collected) -> None:
    """Store the cell's rows whole, each with the outcome that it has in `collected.table`."""
    run, outcomes = collected.run, collected.table.select(_OUTCOME)

    def pieces() -> Iterator[tuple[pa.Table, Positions]]:
        start = 0
        parts = get_tables(run.store, [part.key for part in collected.parts])
        for table in chain(parts, [collected.gaps]):
            positions = collected.positions[start : start + len(table)]
            start += len(table)
            table = stacked(SAMPLES, [table], SAMPLES.names).filter(positions >= 0)
            own = outcomes.take(positions := positions[positions >= 0])
            yield with_columns(table, {name: own[name] for name in _OUTCOME}), positions

    put_row_groups(run.store, samples_key(run, collected.cell), SAMPLES, in_order(pieces()))


def with_verdicts(
    table: pa.Table, judge: str, grades: Sequence[Grade], verdicts: Sequence[JudgeVerdict | None]
) -> pa.Table:
    """`grades` are the rows' own, once their verdicts are taken in."""
    rows = table.select(_OUTCOME).to_pylist()
    for row, grade, verdict in zip(rows, grades, verdicts, strict=True):
        row |= {"status": grade.status.value, "scores": dict(grade.scores), "error": grade.error}
        if verdict:
            key = judged_score_key(row["score_key"], verdict.key)
            row |= {"judge": judge, "verdict": verdict.text, "score_key": key}
    return with_columns(table, {name: [row[name] for row in rows] for name in _OUTCOME})


def with_columns(table: pa.Table, columns: Mapping[str, Sequence[object]]) -> pa.Table:
    for name, values in columns.items():
        is_arrows = isinstance(values, pa.ChunkedArray)
        column = values if is_arrows else pa.array(values, SAMPLES.field(name).type)
        table = table.set_column(table.column_names.index(name), name, column)
    return table


def samples_key(run: Run, cell: CellName) -> str:
    return run.key(f"samples/{digest(cell)}.parquet")


def delete_parts(run: Run) -> None:
    delete_folder(run, "parts")


def delete_folder(run: Run, name: str) -> None:
    # A request each: services disagree on the checksum that a bulk delete needs.
    in_parallel(run.store.delete, [entry.key for entry in run.store.files(run.key(name))])


def grades(table: pa.Table) -> list[Grade]:
    """Return each row's grade, with its reply and prediction if the table has them."""

    # Most rows have one of a few grades, which then exists once.
    @lru_cache(maxsize=1024)
    def grade(status: str, scores: Any, *rest: Any) -> Grade:
        others = dict(zip(names, rest, strict=True))
        return Grade(Status(status), scores=dict(scores), **others)

    names = [it for it in ("error", "values", "prediction", "reply") if it in table.column_names]
    scores = map(tuple, table["scores"].to_pylist())
    return [
        *map(grade, table["status"].to_pylist(), scores, *(table[it].to_pylist() for it in names))
    ]


def answers(table: pa.Table) -> list[Answer]:
    """Return each row's prediction as its scorer gave it."""
    columns = (table[name].to_pylist() for name in ("prediction", "prediction_is_json"))
    return [json.loads(text) if is_json else text for text, is_json in zip(*columns, strict=True)]


def _parts(run: Run, cell: CellName) -> list[FileInfo]:
    return run.store.files(run.key(f"parts/{digest(cell)}"))


def _read_parts(run: Run, cell: CellName, columns: list[str]) -> pa.Table:
    return _read(run, _parts(run, cell), columns)


def _read(run: Run, parts: Sequence[FileInfo], columns: list[str]) -> pa.Table:
    tables = in_parallel(lambda part: get_table(run.store, part.key, columns), parts)
    return stacked(SAMPLES, tables, columns)


def _row(cell: Cell, attempt: GenerationResult, grade: Grade) -> dict[str, Any]:
    item, sample = attempt.item, attempt.item.sample
    row = {
        **vars(cell.name),
        "id": sample.id,
        "subset": sample.subset,
        "cluster": sample.cluster,
        "status": grade.status.value,
        "question": sample.problem.question,
        "options": sample.problem.options,
        "documents": sample.problem.unmarked_documents,
        "segments": sample.problem.segments,
        "reply": grade.reply,
        "prediction": answer_as_text(grade.prediction),
        "prediction_is_json": not isinstance(grade.prediction, str | None),
        "gold": answer_as_text(sample.gold),
        "repeat": sample.repeat or None,
        "scores": dict(grade.scores),
        "values": grade.values,
        "error": grade.error,
        "marks": cell.marks,
        "key": item.key,
        "cached": attempt.cached,
        "score_key": item.score_key,
        "scored_at": datetime.now(UTC),
    }
    if generation := attempt.generation:
        row |= generation_row(generation)
        if grade.reply is None:
            row["reply"] = next((reply.shown for reply in generation.final_replies), None)
        row["prompt_tokens"] = generation.prompt_tokens
        row["completion_tokens"] = generation.completion_tokens
    return row


def answer_as_text(answer: Answer) -> str | None:
    if answer is None or isinstance(answer, str):
        return answer
    return json.dumps(answer, ensure_ascii=False)
