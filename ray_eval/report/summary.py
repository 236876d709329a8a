"""A run in brief: its verdict, what moved and what is in doubt.

The terminal, the report's first screen and a webhook all say this, and so say the same.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from typing import Literal

from ray_eval.analysis.gating import NOTABLE_SHARE, doubt_of, drop_of, is_too_small, without_answer
from ray_eval.analysis.measuring import drop_in_points
from ray_eval.analysis.setups import differences, setup_of
from ray_eval.analysis.trends import Point
from ray_eval.core.cell import CellName, Flag
from ray_eval.core.errors import DamagedError, first_few
from ray_eval.core.results import OVERALL, Comparison, Gate, GateVerdict, Result
from ray_eval.report.differences import flip_commands
from ray_eval.report.findings import Findings, findings_of
from ray_eval.report.tables import figure_of, first_lines
from ray_eval.store import heartbeats
from ray_eval.store.finished import ScoredRun
from ray_eval.store.runs import SUMMARY, Run, get_json, put_json

# The most entries of each list, far more than anyone reads.
_LINES = 500
_LINE_CHARACTERS = 600
_MOVED = ("regression", "tolerated", "improvement")
_FLAGS = {
    Flag.CUT_PROMPT: "lost the start of their prompt",
    Flag.CUT_THOUGHT: "were scored on a thought that had not ended",
    Flag.CUT_REPLY: "ran into their limit of tokens",
    Flag.BAD_GOLD: "have a gold that cannot score as right",
    Flag.UNDECIDED: "could not be checked",
    Flag.OVER_LIMIT: "were stopped at a limit of the sandbox",
}


@dataclass(frozen=True)
class Remark:
    text: str
    # The cell whose samples show it, if there is one.
    cell: CellName | None = None


@dataclass(frozen=True, kw_only=True)
class Summary:
    # "warning" is a pass, or no verdict at all, beside which something needs a look.
    tone: Literal["pass", "regression", "inconclusive", "warning", "none"]
    title: str
    # The verdict of the job's own gate, if it has one.
    gate: GateVerdict | None
    baseline: str
    verdicts: dict[str, GateVerdict]
    # How many primary comparisons had each verdict.
    counts: dict[str, int]
    # The significant changes against the baseline, the worst first, and how many there are in all.
    moves: tuple[Comparison, ...]
    moves_in_all: int
    # The scores that are clearly worse than in an earlier run, or at an earlier step.
    falls: tuple[Remark, ...]
    # Why samples are unscored, what kept the gate from a verdict, and other reasons not to take a
    # figure at its word. The kinds take turns, so that a common one hides no other.
    doubts: tuple[Remark, ...]
    notes: tuple[str, ...]
    # The command that shows the samples behind the surest regression, if there is one.
    command: str


def summary_for(run: ScoredRun) -> Summary:
    """Return the summary that was stored with the run's report, or else work it out."""
    with suppress(DamagedError):
        if run.is_whole and not run.is_partial and (stored := get_json(run.run, SUMMARY, Summary)):
            return stored
    return summary_of(findings_of(run))


def store_summary(run: Run, summary: Summary) -> None:
    put_json(run, SUMMARY, asdict(summary))


def summary_of(findings: Findings) -> Summary:
    run, gate = findings.run, findings.gate
    primary = [it for it in findings.comparisons if it.primary]
    moves = sorted(
        (it for it in primary if it.verdict in _MOVED),
        key=lambda it: (
            # Between two methods, a gain is as much news as a drop.
            _MOVED.index(it.verdict) if it.model != it.base_model or gate else 0,
            bool(gate and it.model not in gate.verdicts),
            it.benchmark != OVERALL,
            -abs(drop_in_points(it)),
        ),
    )
    falls = sorted(findings.trends.falls, key=_size_of_fall, reverse=True)
    unalike = list(_unalike(findings))
    kinds = [
        map(Remark, _failures(run)),
        (Remark(f"against the baseline, {it}") for it in unalike),
        _changes(findings),
        _unanswered(run),
        map(Remark, _of_the_gate(gate, findings.is_the_jobs) if gate else ()),
        _other_drops(findings.comparisons),
    ]
    doubts = [it for turn in zip_longest(*kinds) for it in turn if it]
    caveats = [it for it in gate.caveats if it not in unalike] if gate else []
    has_regression = gate and gate.verdict == "regression"
    summary = Summary(
        tone=gate.verdict if gate else "none",
        title=_of_gate(gate) if gate else _of_lone_model(primary, moves),
        gate=gate.verdict if gate and findings.is_the_jobs else None,
        baseline=_baseline(gate) if gate else _base_model(primary),
        verdicts=gate.verdicts if gate else {},
        counts=dict(Counter(it.verdict for it in primary if it.benchmark != OVERALL)),
        moves=tuple(replace(it, notes=()) for it in moves[:_LINES]),
        moves_in_all=len(moves),
        falls=_first([_fall(*pair) for pair in falls]),
        doubts=_first(doubts),
        notes=clipped([*caveats, *(gate.notes if gate else ())]),
        command=next(flip_commands(gate), "") if gate and has_regression else "",
    )
    if run.is_partial:
        return _partial(summary, run)
    if not (gate or run.results.complete):
        return replace(summary, tone="inconclusive", title="Some samples are unscored")
    if summary.tone in ("regression", "inconclusive"):
        return summary
    return _qualified(summary, bool(primary), [after for _, after in falls], len(doubts))


def _partial(summary: Summary, run: ScoredRun) -> Summary:
    """Say how much is scored. Only the driver's heartbeat tells how much there is to score."""
    headlines = run.results.headlines
    count = f"{sum(headlines[cell].n for cell in run.cells):,}"
    totals = {it.model: it.total for beat in heartbeats.read_all(run.run) for it in beat.models}
    scored = {cell.model for cell in headlines}
    waiting = [it for it in run.manifest.models if it not in scored]
    if totals.keys() >= {*run.models, *waiting}:
        count += f" of {sum(totals[it] for it in (*run.models, *waiting)):,}"
    notes = [f"nothing is scored yet of {first_few(waiting)}"] * bool(waiting)
    return replace(summary, title=f"Partial results, from {count} samples so far", notes=(*notes,))


def _qualified(summary: Summary, compares: bool, fallen: Sequence[Point], warnings: int) -> Summary:
    """Let no pass, and no lack of a verdict, hide what went wrong beside it."""
    earlier = [it.model for it in summary.moves if summary.gate and it.verdict == "regression"]
    fell = _worse([it.result.model for it in fallen], "before")
    if fallen and not compares:
        return replace(summary, tone="regression", title=fell)
    if earlier:
        more = f"but the earlier {_named(earlier)} regressed"
    elif fallen:
        more = f"but {fell}"
    elif warnings:
        more = f"{'with' if compares else 'and'} {warnings:,} warning{'s' * (warnings > 1)}"
    else:
        return summary
    return replace(summary, tone="warning", title=f"{summary.title}, {more}")


def clipped(lines: Sequence[str]) -> tuple[str, ...]:
    return tuple(first_lines(lines, _LINES, _LINE_CHARACTERS))


def _first(remarks: Sequence[Remark]) -> tuple[Remark, ...]:
    cells = [*(it.cell for it in remarks[:_LINES]), None]
    return tuple(map(Remark, clipped([it.text for it in remarks]), cells))


def move_in_words(of: Comparison, summary: Summary) -> str:
    base, candidate, delta = (figure_of(of, it) for it in (of.base, of.candidate, of.delta))
    cause, part = max(
        of.causes.items(), key=lambda it: it[1] / (of.delta or 1), default=("wrong", 0)
    )
    parts = [
        f"{of.metric} {base} -> {candidate} ({'+' * ((of.delta or 0) > 0)}{delta})",
        f"{of.lost:,} lost, {of.gained:,} gained",
        f"mostly {cause}" * (cause != "wrong" and part / (of.delta or 1) > 0.5),
        f"against {of.base_method}" * (of.base_method != of.method),
        f"against {of.base_context or 'no context'}" * (of.base_context != of.context),
        "tolerated" * (of.verdict == "tolerated"),
        "not gated again" * bool(summary.gate and of.model not in summary.verdicts),
    ]
    return f"{of.label}: {', '.join(filter(None, parts))}"


def _named(models: Iterable[str]) -> str:
    names = list(dict.fromkeys(models))
    return " and ".join(names) if 0 < len(names) <= 2 else f"{len(names)} models"


def _baseline(gate: Gate) -> str:
    """Name the baseline by its model, its run or both, whichever tells it from the candidates."""
    models = {it.base_model for it in gate.comparisons}
    base, candidate = (
        it.rpartition("/runs/")[2].partition("@")[0] for it in (gate.base, gate.candidate)
    )
    if len(models) != 1:
        return f"run {base}"
    return models.pop() + f" in run {base}" * (base != candidate)


def _base_model(comparisons: Sequence[Comparison]) -> str:
    return next((it.base_model for it in comparisons if it.base_model != it.model), "")


def _of_gate(gate: Gate) -> str:
    if gate.verdict == "inconclusive":
        return f"No telling whether anything got worse than {_baseline(gate)}"
    if gate.verdict == "pass":
        return f"No regression in {_named(gate.verdicts)} against {_baseline(gate)}"
    worse = [model for model, verdict in gate.verdicts.items() if verdict == "regression"]
    return _worse(worse, _baseline(gate))


def _worse(models: Sequence[str], other: str) -> str:
    return f"{_named(models)} {'is' if len(set(models)) == 1 else 'are'} worse than {other}"


def _of_lone_model(primary: Sequence[Comparison], moves: Sequence[Comparison]) -> str:
    if not primary:
        return "No baseline to compare with"
    if not moves:
        return "No significant difference between methods or contexts"
    it = moves[0]
    sides = (
        (it.method, it.base_method)
        if it.method != it.base_method
        else (it.context, it.base_context)
    )
    winner, loser = sides if it.verdict == "improvement" else sides[::-1]
    where = OVERALL if it.benchmark == OVERALL else f"on {it.benchmark}"
    return f"{winner or 'No context'} beats {loser or 'no context'} {where}"


def _size_of_fall(pair: tuple[Point, Point]) -> float:
    before, after = (it.result.value or 0 for it in pair)
    return abs(after - before) / (max(abs(before), abs(after)) or 1)


def _fall(before: Point, after: Point) -> Remark:
    old, new = before.result, after.result
    where = [
        f"for {old.model}" * (old.model != new.model),
        f"in the run {before.run.run.id}" * (before.run is not after.run),
    ]
    return Remark(
        f"{new.cell}: {new.metric} is {figure_of(new, new.value)}, and was "
        f"{figure_of(old, old.value)} {' '.join(filter(None, where))}",
        new.cell,
    )


def _unalike(findings: Findings) -> Iterable[str]:
    """Return how the two sides were measured otherwise, where that leaves a verdict standing."""
    setups = (
        (setup_of(findings.base.manifest, base), setup_of(findings.run.manifest, cell))
        for cell, base in findings.bases.items()
        if cell.column == base.column
    )
    found = (it for pair in setups for it in differences(*pair, same_method=False))
    return dict.fromkeys(it.detail for it in found if not it.confounds)


def _changes(findings: Findings) -> Iterator[Remark]:
    """Give each change of the setup since the job's last run once, however many cells it has."""
    cells = defaultdict(list)
    for result, run_id, change in findings.trends.changes:
        # Its advice is for those who compare the two runs.
        cells[run_id, change.detail.partition(". ")[0]].append(result.cell)
    for (run_id, detail), own in cells.items():
        where = own[0] if len(own) == 1 else f"{len(own):,} cells"
        yield Remark(f"changed since the run {run_id}, in {where}: {detail}")


def _unanswered(run: ScoredRun) -> list[Remark]:
    """Return the cells whose score rests on many failures, the worst first."""
    headlines = run.results.headlines
    found = [(*it, cell) for cell in run.cells for it in _troubles(headlines[cell])]
    found.sort(key=lambda it: -it[0])
    return [Remark(f"{cell}: {text}", cell) for _, text, cell in found]


def _troubles(of: Result) -> Iterator[tuple[float, str]]:
    failed, how = without_answer(of)
    kinds = [(failed, f"have no answer ({how})")]
    kinds += [(of.flags.get(flag, 0), f"{words} ({flag})") for flag, words in _FLAGS.items()]
    for count, words in kinds:
        if count > NOTABLE_SHARE * of.n:
            yield count / of.n, f"{count / of.n:.0%} of {of.n:,} samples {words}"


def _of_the_gate(gate: Gate, is_the_jobs: bool) -> list[str]:
    """Return the gate's doubts, but name the cells that are too small in one sentence."""
    small = [it for it in gate.comparisons if it.primary and is_too_small(it, gate.policy)]
    said = {doubt_of(it, gate.policy) for it in small}
    remedy = "Add samples" + ", or leave them out of the policy's `required`" * is_the_jobs
    names = first_few([it.label for it in small])
    together = [f"too few samples to show any drop in {names}. {remedy}"] * bool(small)
    return [*(it for it in gate.doubts if it not in said), *together]


def _other_drops(comparisons: Sequence[Comparison]) -> Iterator[Remark]:
    """Give the significant drops in other metrics, where the cell's primary metric shows none."""
    drops = [it for it in comparisons if it.verdict in ("regression", "tolerated")]
    known = {it.cell for it in drops if it.primary}
    for it in drops:
        if it.cell not in known and (it.method, it.context) == (it.base_method, it.base_context):
            yield Remark(f"in a metric that is not primary, {drop_of(it)}")


def _failures(run: ScoredRun) -> list[str]:
    """Of a confidential benchmark, say only how many there are. An error may quote its prompt."""
    models = tuple(f"{model}/" for model in run.models)
    secret = tuple(f"{it}: " for it in run.cells if it.benchmark_name in run.confidential)
    own = (it for it in run.results.failures if it.startswith(models))
    return [it.partition(", first id")[0] if it.startswith(secret) else it for it in own]
