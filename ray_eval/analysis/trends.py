"""How a job's primary metrics have moved over its runs and its checkpoints."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Literal, NamedTuple

from ray_eval.analysis.setups import Difference, Setup, least_changes, setup_of
from ray_eval.core.results import Result
from ray_eval.core.steps import Checkpoint
from ray_eval.store import in_parallel
from ray_eval.store.finished import ScoredRun, finished_or_why
from ray_eval.store.run_index import facts_of, newest_first

_RUNS = 60


class Point(NamedTuple):
    run: ScoredRun
    result: Result
    checkpoint: Checkpoint

    @property
    def setup(self) -> Setup:
        return setup_of(self.run.manifest, self.result.cell)


@dataclass(frozen=True)
class Trend:
    """One column's results for a training run or a model, the oldest first."""

    name: str
    # A training run goes by step, and a model by run. A fixed model has one result in all runs.
    axis: Literal["step", "run", "fixed"]
    points: Sequence[Point]


@dataclass(frozen=True)
class Trends:
    lines: Sequence[Trend]
    # Each result of the last run that is clearly worse than the one before it: that, and then it.
    falls: Sequence[tuple[Point, Point]]
    # Each result of the last run that was measured otherwise than in the run that is named.
    changes: Sequence[tuple[Result, str, Difference]]


def earlier_runs(run: ScoredRun) -> list[ScoredRun]:
    """Return the job's last runs, the oldest first. Trials and real runs are kept apart."""
    own = facts_of(run.manifest)
    alike = [
        entry.run
        for entry in newest_first(run.run.store, readable_only=True)
        if (it := entry.facts).age < own.age
        and (it.name, it.limit, it.is_simulated) == (own.name, own.limit, own.is_simulated)
    ]
    read = in_parallel(finished_or_why, reversed(alike[:_RUNS]))
    return [it for it in read if isinstance(it, ScoredRun)]


def trends_of(earlier: Sequence[ScoredRun], run: ScoredRun) -> Trends:
    headlines = run.results.headlines
    wanted = {(cell.column, headlines[cell].metric) for cell in run.cells}
    columns = defaultdict(list)
    for source in (*earlier, run):
        checkpoints = source.manifest.checkpoints
        for it in source.results.results:
            is_wanted = (it.cell.column, it.metric) in wanted and it.model not in run.unpicked
            if is_wanted and it.subset == "all" and it.value is not None:
                columns[it.cell.column].append(Point(source, it, checkpoints[it.model]))
    lines, falls, changes = [], [], []
    for points in columns.values():
        lines += (own := _lines(points, run))
        past = [it for it in points if it.run is not run]
        last = [it for it in past if it.run is past[-1].run]
        setups = {it.result.model: it.setup for it in last}
        for point in points[len(past) :]:
            better = (it for it in _predecessors(point, past, own) if _has_fallen(it, point))
            falls += [(it, point) for it in islice(better, 1)]
            found = least_changes(setups, point.result.model, point.setup)
            changes += [(point.result, last[0].run.run.id, it) for it in found]
    return Trends(lines, falls, changes)


def _lines(points: Sequence[Point], run: ScoredRun) -> list[Trend]:
    baseline = run.manifest.gates_against
    by_source = defaultdict(list)
    for it in (it for it in points if it.result.model != baseline):
        by_source[it.checkpoint.training_run, it.checkpoint.source].append(it)
    training_runs = {key: own for key, own in by_source.items() if _is_training_run(own)}
    names = [name for name, _ in training_runs]
    lines = [
        _of_checkpoints(source if names.count(name) > 1 else name, own)
        for (name, source), own in training_runs.items()
    ]
    taken = {id(it) for own in training_runs.values() for it in own}
    by_model = defaultdict(list)
    for it in (it for it in points if id(it) not in taken):
        by_model[it.result.model].append(it)
    has_steps = any(it.axis == "step" for it in lines)
    for name, own in by_model.items():
        outcomes = {(it.result.value, it.run.manifest.models[name].key) for it in own}
        if own[-1].run is run:
            is_fixed = len(outcomes) == 1 and (has_steps or own[1:] or name == baseline)
            lines.append(Trend(name, "fixed" if is_fixed else "run", own))
        elif not has_steps:
            lines.append(Trend(name, "run", own))
    return lines


def _is_training_run(points: Sequence[Point]) -> bool:
    steps = {it.checkpoint.step for it in points} - {None}
    return len(steps) > 1 or any(it.result.model in it.run.manifest.in_series for it in points)


def _of_checkpoints(name: str, points: Sequence[Point]) -> Trend:
    """Of a checkpoint that was evaluated again, the last result counts."""
    if any(it.checkpoint.step is None for it in points):
        return Trend(name, "run", list({it.result.model: it for it in points}.values()))
    by_step = {it.checkpoint.step or 0: it for it in points}
    return Trend(name, "step", [by_step[step] for step in sorted(by_step)])


def _predecessors(point: Point, past: Sequence[Point], lines: Sequence[Trend]) -> list[Point]:
    """Return the model's own last result, and that of the checkpoint before it.

    The second is news only while the checkpoint is new, or is its training run's newest.
    """
    namesakes = [it for it in past if it.result.model == point.result.model]
    own = [it for it in namesakes if it.checkpoint == point.checkpoint][-1:]
    for line in lines:
        for before, it in pairwise(line.points):
            if it is point and (not own or it is line.points[-1]):
                return [*own, before]
    # A name such as `tuned` may pass from one training run to the next.
    others = [it for it in namesakes[-1:] if it.checkpoint.source != point.checkpoint.source]
    return own or others


def _has_fallen(before: Point, after: Point) -> bool:
    """Intervals that do not overlap need no samples, and so show a fall whatever else changed."""
    better, worse = before.result, after.result
    high, low = (worse, better) if worse.lower_is_better else (better, worse)
    return high.ci_low is not None and low.ci_high is not None and low.ci_high < high.ci_low
