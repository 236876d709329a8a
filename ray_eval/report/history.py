"""A store's history, for a terminal or a log."""

from collections import defaultdict
from collections.abc import Sequence

from ray_eval.core.history import History, HistoryPoint
from ray_eval.report.tables import explained_marks, inert, print_table, result_row

_SHOWN = ("model", "value", "95% CI", "n", "statuses", "judge", "marks")


def print_history(history: History) -> None:
    series = defaultdict(list)
    for it in history.points:
        subset = "" if it.subset == "all" else f" [{it.subset}]"
        series[f"{it.cell.column}{subset}: {it.metric}"].append(it)
    for title, points in series.items():
        print(inert(title))
        print_table([_row(repeats) for repeats in folded(points)], right=("value", "n"))
        print()
    marks = {mark for it in history.points for mark in it.marks}
    for line in [*explained_marks(marks), *history.notes]:
        print(inert(line))


def folded(points: Sequence[HistoryPoint]) -> list[list[HistoryPoint]]:
    """A baseline is in every night's run, with the same replies."""
    rows: list[list[HistoryPoint]] = []
    latest: dict[str, list[HistoryPoint]] = {}
    for it in points:
        row = latest.get(it.model)
        if row and not it.changed and _outcome(row[0]) == _outcome(it):
            row.append(it)
        else:
            latest[it.model] = [it]
            rows.append(latest[it.model])
    return rows


def _outcome(point: HistoryPoint) -> object:
    return point.model_key, point.value, point.counts


def _row(repeats: Sequence[HistoryPoint]) -> dict[str, str]:
    first, *again = repeats
    shown = result_row(first)
    return {
        "started (UTC)": first.started_at[:16].replace("T", " "),
        "run": first.run,
        **{name: shown[name] for name in _SHOWN},
        "changed": ", ".join(first.changed),
        "the same in": f"{len(again):,} more, up to {again[-1].run}" if again else "",
    }
