"""Tables for a terminal or a log."""

import sys
from collections.abc import Collection, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ray_eval.core.cell import UNSCORED
from ray_eval.core.results import Result, Results

_MARKS = {
    "simulated": "made up by the simulated engine, not by a model",
    "demo": "bundled demo data, not a benchmark",
    "limited": "only part of the data (--limit)",
    "custom_data": "the data differs from the reference copy",
    "no_judge": "no judge was asked, so the benchmark's primary metric is missing",
    "doubtful_judge": "the judge often disagrees with symbolic_accuracy; read the disputed samples",
}


def print_table(rows: Sequence[dict[str, str]], right: Collection[str] = ()) -> None:
    """Columns that are empty throughout are left out. Nothing is ever cut to fit."""
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    columns = (Column(name, justify="right" if name in right else "left") for name in names)
    table = Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )
    for row in rows:
        table.add_row(*(Text(row[name]) for name in names))
    Console(file=sys.stdout, width=10_000).print(table)


def print_results(results: Results) -> None:
    print_table([_row(result) for result in results.results], right=("value", "n"))
    if len(benchmarks := {result.benchmark for result in results.results}) > 1:
        print("\nPrimary metrics")
        print_table(_overview(results.results), right=benchmarks)
    marks = {mark for result in results.results for mark in result.marks}
    notes = [f"{mark}: {meaning}" for mark, meaning in _MARKS.items() if mark in marks]
    if notes := [*notes, *results.failures]:
        print("", *notes, sep="\n")


def _overview(results: Sequence[Result]) -> list[dict[str, str]]:
    """The table of a paper: a row for each model and method, a column for each benchmark."""
    blank = dict.fromkeys((result.benchmark for result in results), "-")
    rows: dict[tuple[str, str, str], dict[str, str]] = {}
    for result in results:
        names = {"model": result.model, "method": result.method, "context": result.context}
        row = rows.setdefault((result.model, result.method, result.context), names | blank)
        # A cell's first result is its primary metric, or the next best if that is missing.
        if row[result.benchmark] == "-":
            notes = [
                *([] if result.primary else [result.metric]),
                *(["incomplete"] if any(result.counts[status] for status in UNSCORED) else []),
                *(mark for mark in result.marks if mark == "doubtful_judge"),
            ]
            row[result.benchmark] = "".join(f"({n}) " for n in notes) + _shown(result, result.value)
    return list(rows.values())


def _shown(result: Result, figure: float | None) -> str:
    return "-" if figure is None else f"{figure:z.{1 if result.unit == 'percent' else 3}f}"


def _row(result: Result) -> dict[str, str]:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)

    return {
        "model": result.model,
        "benchmark": result.benchmark,
        "method": result.method,
        "context": result.context,
        "subset": "" if result.subset == "all" else result.subset,
        "metric": result.metric,
        "value": _shown(result, result.value),
        "95% CI": f"[{_shown(result, result.ci_low)}, {_shown(result, result.ci_high)}]",
        "n": f"{result.n:,}",
        "statuses": listed(result.counts),
        "flags": listed(result.flags),
        "judge": result.judge,
        "marks": ", ".join(result.marks),
    }
