"""A run on one screen of a terminal: its primary metrics side by side, and its summary."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from ray_eval.analysis.setups import is_by_subset
from ray_eval.core.results import PARTIAL, Result
from ray_eval.report.summary import Summary, move_in_words
from ray_eval.report.tables import explained_marks, figure_of, inert, interval_of, one_line
from ray_eval.store.finished import ScoredRun
from ray_eval.store.runs import report_address

COLUMNS = 120
# The command ends with a line of its own, and a prompt follows that.
LINES = 58
# The most lines of each section, and of one entry in it.
_MOVES, _FALLS, _DOUBTS, _NOTES, _ENTRY = 7, 4, 8, 4, 3
_LABELS = ("benchmark", "method", "context", "metric")
_LABELS_WIDTH, _NAME_WIDTH = 80, 40
# The most models, the width of their names, and whether intervals show. The first to fit is used.
_LAYOUTS = [(12, width, has_intervals) for has_intervals in (True, False) for width in (40, 20)]
_LAYOUTS += [(count, 10, False) for count in range(12, 0, -1)]
_SIGNS = {"regression": "▼", "tolerated": "▼", "improvement": "▲"}
# The least urgent first.
_LEGEND = {
    "▲": "significantly better",
    "!": "in doubt",
    "↓": "worse than before",
    "▼": "significantly worse",
}

# A row's labels, and each model's entry.
Rows = Mapping[tuple[str, ...], Mapping[str, "Entry"]]


class Entry(NamedTuple):
    result: Result
    signs: str


def screen_of(run: ScoredRun, summary: Summary) -> list[str]:
    """Return at most `LINES` lines. Only an address, which must stay whole, can be too wide."""
    picked = " and ".join(run.models) * (not (run.is_whole or run.is_partial))
    shown = {*run.models, *[summary.baseline] * bool(picked)}
    run = replace(run, models=[it for it in run.manifest.models if it in shown])
    results = list(_headlines(run))
    against = f" against {summary.baseline}" * bool(summary.baseline)
    moves = [f"{_SIGNS[it.verdict]} {move_in_words(it, summary)}" for it in summary.moves]
    marks = explained_marks({mark for it in results for mark in it.marks})
    rest = [
        *_section(f"What moved{against}", moves, _MOVES, summary.moves_in_all),
        *_section("Worse than before", [f"↓ {it.text}" for it in summary.falls], _FALLS),
        *_section("In doubt", [f"! {it.text}" for it in summary.doubts], _DOUBTS),
        *_section("Notes", summary.notes, _NOTES),
        *_section("Marks", marks, _NOTES),
        "",
        *_command("See the flips: ", summary.command),
        *_command("See everything: ", shlex.join(["ray-eval", "show", run.run.uri, "--all"])),
        *([f"Report: {inert(report)}"] if (report := report_address(run.run)) else []),
        *_wrapped(summary.title, ""),
        *_wrapped(f"That is of {picked} alone. The next line is of the whole run.", "")
        * bool(picked),
    ]
    return [*_table(run, _rows(results, summary), LINES - len(rest)), *rest]


def _headlines(run: ScoredRun) -> Iterator[Result]:
    """Give each cell's primary metrics, by subset where its protocol reports those."""
    firsts, results = run.results.headlines, run.results.results
    split = {it.cell for it in results if it.subset != "all" and is_by_subset(it.cell)}
    for it in results:
        is_first = it.primary or it.metric == firsts[it.cell].metric
        if it.model in run.models and is_first and (it.subset != "all") == (it.cell in split):
            yield it


def _rows(results: Sequence[Result], summary: Summary) -> Rows:
    moved = {(it.cell, it.subset, it.metric): _SIGNS[it.verdict] for it in summary.moves}
    fallen, doubted = ({it.cell for it in own} for own in (summary.falls, summary.doubts))
    rows: dict[tuple[str, ...], dict[str, Entry]] = {}
    for it in results:
        signs = moved.get((it.cell, it.subset, it.metric), "") + "↓" * (it.cell in fallen)
        signs += "!" * bool(it.unscored or it.cell in doubted)
        benchmark = it.benchmark if it.subset == "all" else f"{it.benchmark} [{it.subset}]"
        label = (benchmark, it.method, it.context, it.metric + " (lower)" * it.lower_is_better)
        rows.setdefault(label, {})[it.model] = Entry(it, signs)
    return rows


def _urgency(entries: Iterable[Entry]) -> int:
    return max((list(_LEGEND).index(sign) for it in entries for sign in it.signs), default=-1)


def _table(run: ScoredRun, rows: Rows, room: int) -> list[str]:
    """Where not all fits, the rows and the models that moved or are in doubt stay."""

    def need(model: str) -> tuple[bool, int]:
        own = (row[model] for row in rows.values() if model in row)
        return model == run.manifest.baseline_model, _urgency(own)

    # Of equally urgent models the last stay, since those are the newest checkpoints.
    by_need = sorted(run.models, key=need)[::-1]
    labels = sorted(rows, key=lambda it: -_urgency(rows[it].values()))
    for count, width, has_intervals in _LAYOUTS:
        models = [it for it in run.models if it in by_need[:count]]
        heading = max(len(_folded(it, width)) for it in models)
        kept = labels[: max(room - heading - 3, 1)]
        shown = {label: own for label, own in rows.items() if label in kept}
        lines = _grid(shown, models, width, has_intervals)
        if max(map(cell_len, lines)) <= COLUMNS:
            break
    entries = [own[it] for own in shown.values() for it in models if it in own]
    used = "".join(it.signs for it in entries)
    legend = [f"{sign} {meaning}" for sign, meaning in _LEGEND.items() if sign in used]
    legend += ["(lower) lower is better"] * any(it.result.lower_is_better for it in entries)
    legend += ["[95% interval]"] * has_intervals
    hidden = {"row": len(rows) - len(shown), "model": len(run.models) - len(models)}
    left_out = " and ".join(f"{count:,} more {it}(s)" for it, count in hidden.items() if count)
    return [*lines, *filter(None, ["   ".join(legend), left_out and f"Not shown: {left_out}."])]


def _grid(rows: Rows, models: Sequence[str], width: int, has_intervals: bool) -> list[str]:
    def entry(of: Entry | None) -> tuple[str, str]:
        if of is None:
            return "-", ""
        result, signs = of
        # Each model has come to other samples, so the figures cannot be compared without these.
        count = f" n={result.n:,}" * (PARTIAL in result.marks)
        interval = f" {interval_of(result)}" * (has_intervals and result.ci_low is not None)
        return figure_of(result, result.value), f"{interval}{count} {signs}".rstrip()

    labels = [[name, *map(one_line, own)] for name, *own in zip(_LABELS, *rows, strict=True)]
    labels = _narrowed([it for it in labels if any(it[1:])])
    columns = [([name], texts) for name, *texts in labels]
    for model in models:
        entries = [entry(own.get(model)) for own in rows.values()]
        digits = max(len(figure) for figure, _ in entries)
        columns.append((_folded(model, width), [f"{it:>{digits}}{more}" for it, more in entries]))
    height = max(len(heading) for heading, _ in columns)
    padded = []
    for heading, texts in columns:
        size = max(map(cell_len, [*heading, *texts]))
        column = [*[""] * (height - len(heading)), *heading, "─" * size, *texts]
        padded.append([it + " " * (size - cell_len(it)) for it in column])
    return ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]


def _narrowed(columns: list[list[str]]) -> list[list[str]]:
    """Shorten the longest labels until the models have room."""
    widths = [max(map(cell_len, it)) for it in columns]
    most = next(
        most
        for most in range(min(max(widths), _LABELS_WIDTH), 0, -1)
        if sum(min(it, most) + 2 for it in widths) <= _LABELS_WIDTH
    )
    return [[_shortened(text, most) for text in column] for column in columns]


def _folded(name: str, width: int) -> list[str]:
    return chop_cells(_shortened(one_line(name), _NAME_WIDTH), width)


def _shortened(text: str, most: int) -> str:
    """Names differ at their start or at their end, so the middle goes."""
    if cell_len(text) <= most:
        return text
    half = (most - 1) // 2
    return f"{chop_cells(text, half)[0]}…{chop_cells(text[::-1], half)[0][::-1]}"


def _section(title: str, entries: Sequence[str], most: int, in_all: int = 0) -> list[str]:
    lines: list[str] = []
    for count, entry in enumerate(entries):
        own, left = _wrapped(entry, "  "), max(in_all, len(entries)) - count
        if len(lines) + len(own) + (left > 1) > most:
            lines.append(f"  and {left:,} more")
            break
        lines += own
    return ["", _shortened(one_line(title), COLUMNS), *lines] if lines else []


def _wrapped(text: str, indent: str) -> list[str]:
    width = COLUMNS - len(indent) - 3
    first, *rest = (it.plain.rstrip() for it in Text(one_line(text)).wrap(Console(), width))
    lines = [indent + first, *(f"{indent}  {it}" for it in rest)]
    return lines if len(lines) <= _ENTRY else [*lines[: _ENTRY - 1], f"{lines[_ENTRY - 1]}…"]


def _command(title: str, command: str) -> list[str]:
    """Break a command between its words, so that it can still be pasted into a shell."""
    lines = [title.rstrip()]
    for word in map(shlex.quote, shlex.split(inert(command))):
        if cell_len(f"{lines[-1]} {word} \\") > COLUMNS:
            lines[-1] += " \\"
            lines.append(" ")
        lines[-1] += f" {word}"
    return lines if command else []
