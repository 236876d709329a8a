"""The report's first words: did anything get worse?"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ray_eval.analysis.verdicts import drop_in_points
from ray_eval.core.cell import Status
from ray_eval.core.comparison import OVERALL, Comparison, Gate
from ray_eval.report.html.findings import Findings
from ray_eval.report.shortening import first_lines
from ray_eval.store.finished import Finished

_LINES = 40
_LINE_CHARACTERS = 600


def verdict_of(findings: Findings, run: Finished, shown: Sequence[str]) -> dict[str, Any]:
    """On all of `run`, though only some of its models may be shown."""
    gate, prefixes = findings.gate, tuple(f"{model}/" for model in run.models)
    failures = [it for it in run.results.failures if it.startswith(prefixes)]
    compared = (*gate.comparisons, *gate.overall) if gate else findings.comparisons
    primary = [it for it in compared if it.primary]
    moves = sorted(
        (
            it
            for it in primary
            if it.verdict in ("regression", "tolerated" if gate else "improvement")
        ),
        key=lambda it: (
            it.verdict == "tolerated",
            it.benchmark != OVERALL,
            -abs(drop_in_points(it)),
        ),
    )
    verdicts = gate.verdicts if gate else {}
    return {
        "kind": gate.verdict if gate else "inconclusive" if failures else "none",
        "title": _of_gate(gate, moves) if gate else _of_lone_model(primary, moves),
        "isGate": findings.is_the_jobs,
        "baseline": gate and _baseline(gate),
        "models": [(model, verdicts[model]) for model in shown if model in verdicts],
        "moves": [vars(it) | {"notes": []} for it in moves[:_LINES]],
        "movesInAll": len(moves),
        "counts": Counter(it.verdict for it in primary if it.benchmark != OVERALL),
        "caveats": clipped(gate.caveats if gate else ()),
        "doubts": clipped([*(gate.doubts if gate else ()), *failures]),
        "unanswered": _unanswered(run),
    }


def _unanswered(run: Finished) -> int:
    """How many cells were scored without one parsed answer."""
    wholes = [it for it in run.results.results if it.subset == "all" and it.n]
    # A reply on which the judge failed did have an answer.
    answered = (Status.OK, Status.JUDGE_FAILED)
    empty = {it.cell for it in wholes if not any(it.counts.get(status) for status in answered)}
    return len(empty.intersection(run.cells))


def clipped(lines: Sequence[str]) -> list[str]:
    return first_lines(lines, _LINES, _LINE_CHARACTERS)


def _baseline(gate: Gate) -> str:
    """Its model, its run, or both: whichever tells it from the candidates."""
    models = {it.base_model for it in gate.comparisons}
    base, candidate = (
        it.rpartition("/runs/")[2].partition("@")[0] for it in (gate.base, gate.candidate)
    )
    if len(models) != 1:
        return f"run {base}"
    return models.pop() + f" in run {base}" * (base != candidate)


def _of_gate(gate: Gate, moves: Sequence[Comparison]) -> str:
    def named(models: Sequence[str]) -> str:
        return " and ".join(models) if 0 < len(models) <= 2 else f"{len(models)} models"

    if gate.verdict == "inconclusive":
        return f"No telling whether anything got worse than {_baseline(gate)}"
    if gate.verdict == "pass":
        return f"No regression in {named(list(gate.verdicts))} against {_baseline(gate)}"
    worse = list(dict.fromkeys(it.model for it in moves if it.verdict == "regression"))
    return f"{named(worse)} {'is' if len(worse) == 1 else 'are'} worse than {_baseline(gate)}"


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
