"""Tables and short texts for a terminal or a log."""

import re
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ray_eval.analysis.derived import GAIN
from ray_eval.analysis.setups import is_by_subset
from ray_eval.benchmarks import VLUE_COLUMNS
from ray_eval.core.results import Comparison, Result, Results


def without_middle(text: str, most: int, gap: str = "") -> str:
    """The answer is at a reply's end, so that stays. `gap` goes on both sides of the notice."""
    if (excess := len(text) - most) <= 0:
        return text
    half = most // 2
    return f"{text[:half]}{gap}[{excess:,} characters left out]{gap}{text[-half:]}"


def first_lines(lines: Sequence[str], most: int, characters: int) -> list[str]:
    shown = [it[:characters] + "…" * (len(it) > characters) for it in lines[:most]]
    return shown + [f"and {len(lines) - most:,} more"] * (len(lines) > most)


MARKS = {
    "partial": "the run is not finished. Long samples start first, so its figures will still move",
    "simulated": "made up by the simulated engine, not by a model",
    "demo": "bundled demo data, not a benchmark",
    "limited": "only part of the data (--limit, or a task's limit)",
    "plain_text": "no chat template was found, so the model got its prompts as plain text",
    "unconstrained": "the engine cannot hold replies to the JSON schema, so it did not",
    "custom_data": "the data differs from the reference copy",
    "unverified_data": "the data has the reference copy's size, and could not be checked further",
    "shots_from_scored": "the examples are other rows of the split that is scored",
    "no_judge": "no judge was asked, so the benchmark's primary metric is missing",
    "off_protocol": "sampled at a temperature, where the protocol decodes greedily",
    "not_gated": "the task's aggregation has no paired test, or the task gives it no direction",
    "few_questions": "few questions have the passages to fill every noise ratio",
    "doubtful_judge": "the judge often disagrees with symbolic_accuracy; read the disputed samples",
}

_CONTROL = re.compile(r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_VLUE_COLUMNS = [
    *(f"{benchmark} {metric}" for benchmark, metrics in VLUE_COLUMNS.items() for metric in metrics),
    "vlue score",
]


def inert(text: str) -> str:
    """Spell out control characters, so that a terminal does not obey them."""
    return _CONTROL.sub(lambda it: ascii(it[0])[1:-1], text)


def one_line(text: str) -> str:
    return inert(" ".join(text.split()))


def print_table(rows: Sequence[dict[str, str]], right: Collection[str] = ()) -> None:
    """Columns that are empty throughout are left out. Nothing is ever cut to fit."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    columns = (Column(name, justify="right" if name in right else "left") for name in names)
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for row in rows:
        table.add_row(*(Text(inert(row[name])) for name in names))
    Console(file=sys.stdout, width=10_000).print(table)


def print_results(results: Results) -> None:
    print_table([result_row(result) for result in results.results], right=("value", "n"))
    for title, shown in _overviews(results.results):
        print(f"\n{title}")
        print_table(_overview(shown), right={_column(result) for result in shown})
    if leaderboard := _leaderboard(results.results):
        print("\nVLUE")
        print_table(leaderboard, right=_VLUE_COLUMNS)
        if any(row["vlue score"] == "-" for row in leaderboard):
            print("A score needs all five tasks, scored in full under one method and context.")
    marks = {mark for result in results.results for mark in result.marks}
    if notes := [*explained_marks(marks), *results.failures]:
        print("", *map(inert, notes), sep="\n")


def explained_marks(marks: Collection[str]) -> list[str]:
    return [f"{mark}: {meaning}" for mark, meaning in MARKS.items() if mark in marks]


def _overviews(results: Sequence[Result]) -> Iterator[tuple[str, list[Result]]]:
    headline = [result for result in results if _column(result)]
    if len({(result.benchmark, result.context) for result in results}) > 1:
        yield "Primary metrics", headline
    if gains := [result for result in headline if result.metric.endswith(GAIN)]:
        yield "Gain from highlighting, over the same context unmarked, with its 95% CI", gains


def _overview(results: Sequence[Result]) -> list[dict[str, str]]:
    """Return the table of a paper, with a column for each benchmark."""
    # A cell's first result is its primary metric, or the next best if that is missing.
    entries = [(result, _column(result), _entry(result, named=True)) for result in results]
    settings = {(it.benchmark, it.method, it.context) for it in results}
    # If each benchmark has a setting of its own, a row for each would be all but empty.
    if len(settings) == len({it[0] for it in settings}) and len({it[1:] for it in settings}) > 1:
        entries = [(replace(it, method="", context=""), name, text) for it, name, text in entries]
    return _pivot(entries, [column for _, column, _ in entries])


def _leaderboard(results: Sequence[Result]) -> list[dict[str, str]]:
    """Build VLUE's leaderboard, which is empty unless several of its tasks ran."""
    entries = [
        (result, column, _entry(result, named=False))
        for result in results
        if result.subset == "all"
        and (column := f"{result.benchmark} {result.metric}") in _VLUE_COLUMNS
    ]
    several = len({result.benchmark for result, _, _ in entries}) > 1
    return _pivot(entries, _VLUE_COLUMNS) if several else []


def _pivot(
    entries: Sequence[tuple[Result, str, str]], columns: Sequence[str]
) -> list[dict[str, str]]:
    """Make a row for each model, method and context. Of rival entries, the first stays."""
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for result, column, entry in entries:
        names = {"model": result.model, "method": result.method, "context": result.context}
        rows.setdefault(tuple(names.values()), names).setdefault(column, entry)
    order = ("model", "method", "context", *columns)
    return [{column: row.get(column, "-") for column in order} for row in rows.values()]


def _column(result: Result) -> str:
    """Return the result's column, or empty text if the protocol's table has none for it."""
    by_subset = is_by_subset(result.cell)
    if result.subset == "all":
        return "" if by_subset else result.benchmark
    return f"{result.benchmark}/{result.subset}" if by_subset else ""


def _entry(result: Result, *, named: bool) -> str:
    """Format a result. With `named`, say which metric it is, unless that is the primary one."""
    is_gain = result.metric.endswith(GAIN)
    notes = [
        *([result.metric] if named and not (result.primary or is_gain) else []),
        *(["lower is better"] if result.lower_is_better else []),
        *(["incomplete"] if result.unscored else []),
        *([f"n={result.n}"] if "few_questions" in result.marks else []),
        *(
            mark
            for mark in result.marks
            if mark in ("doubtful_judge", "off_protocol", "plain_text")
        ),
    ]
    figures = figure_of(result, result.value) + (f" {interval_of(result)}" if is_gain else "")
    return "".join(f"({note}) " for note in notes) + figures


def interval_of(result: Result) -> str:
    return f"[{figure_of(result, result.ci_low)}, {figure_of(result, result.ci_high)}]"


def figure_of(of: Result | Comparison, figure: float | None) -> str:
    return "-" if figure is None else f"{figure:z.{1 if of.unit == 'percent' else 3}f}"


def result_row(result: Result) -> dict[str, str]:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)

    return {
        **asdict(result.cell),
        "documents": result.documents,
        "subset": "" if result.subset == "all" else result.subset,
        "metric": metric_label(result),
        "value": figure_of(result, result.value),
        "95% CI": interval_of(result),
        "n": f"{result.n:,}",
        "statuses": listed(result.counts),
        "flags": listed(result.flags),
        "judge": result.judge,
        "marks": ", ".join(result.marks),
    }


def metric_label(of: Result | Comparison) -> str:
    return f"{of.metric} (lower is better)" if of.lower_is_better else of.metric
