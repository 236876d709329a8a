"""Tables for a terminal or a log."""

import sys
from collections.abc import Collection, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ray_eval.core.results import Result, Results

_MARKS = {
    "simulated": "made up by the simulated engine, not by a model",
    "demo": "bundled demo data, not a benchmark",
    "limited": "only part of the data (--limit)",
    "custom_data": "the data differs from the reference copy",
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
    marks = {mark for result in results.results for mark in result.marks}
    notes = [f"{mark}: {meaning}" for mark, meaning in _MARKS.items() if mark in marks]
    if notes := [*notes, *results.failures]:
        print("", *notes, sep="\n")


def _row(result: Result) -> dict[str, str]:
    def shown(figure: float | None) -> str:
        return "-" if figure is None else f"{figure:.{1 if result.unit == 'percent' else 3}f}"

    counts = (f"{count:,} {status}" for status, count in result.counts.items() if count)
    return {
        "model": result.model,
        "benchmark": result.benchmark,
        "method": result.method,
        "context": result.context,
        "subset": "" if result.subset == "all" else result.subset,
        "metric": result.metric,
        "value": shown(result.value),
        "95% CI": f"[{shown(result.ci_low)}, {shown(result.ci_high)}]",
        "n": f"{result.n:,}",
        "statuses": ", ".join(counts),
        "marks": ", ".join(result.marks),
    }
