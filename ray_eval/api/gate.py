"""`gate`: whether a candidate has regressed, asked by itself or at the end of a run."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ray_eval.analysis.comparing import first_few, measure_runs
from ray_eval.analysis.gating import gate_runs, undecided
from ray_eval.analysis.matching import Choice, match
from ray_eval.core.cell import benchmark_in
from ray_eval.core.comparison import Gate, Policy
from ray_eval.core.errors import InputError, RayEvalError, UnfinishedError, explain
from ray_eval.job.baseline import Gating, candidates_of
from ray_eval.job.policy import read_policy
from ray_eval.report.junit import junit_of
from ray_eval.report.markdown import markdown_of
from ray_eval.store import put_file
from ray_eval.store.addresses import find_run
from ray_eval.store.finished import Finished, open_finished
from ray_eval.store.gates import write_gate
from ray_eval.store.runs import Run


def gate(
    base: str | os.PathLike[str],
    candidate: str | os.PathLike[str],
    *,
    policy: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    markdown: str | os.PathLike[str] | None = None,
    junit: str | os.PathLike[str] | None = None,
) -> Gate:
    """A regression raises nothing: check `verdict`. `markdown` and `junit` name files to write."""

    def written(found: Gate) -> Gate:
        for address, render in ((markdown, markdown_of), (junit, junit_of)):
            if address:
                put_file(os.fspath(address), render(found).encode())
        return found

    rules = Policy()
    try:
        rules = read_policy(policy, [*_benchmarks(base), *_benchmarks(candidate)])
        found = _gated(open_finished(base), open_finished(candidate), rules)
    except RayEvalError as error:
        # Files from an earlier night must not be left to say that this one passed.
        found = written(undecided(os.fspath(base), os.fspath(candidate), rules, explain(error)))
        if isinstance(error, UnfinishedError):
            return found
        raise
    return written(found)


def gate_job(run: Run, gating: Gating, warnings: Sequence[str] = ()) -> Gate:
    """Stores its verdict with the run. The `warnings` go with it, where they will be read."""
    this = open_finished(run.uri)
    base = gating.baseline
    base = replace(this, models=[base]) if isinstance(base, str) else base
    candidates = candidates_of(this, gating)
    others = [it for it in this.models if it not in (*candidates, gating.baseline)]
    found = _gated(base, replace(this, models=candidates), gating.policy, others)
    settled = [f"not gated again, after an earlier night's verdict: {first_few(others)}"]
    found = replace(found, notes=(*found.notes, *settled * bool(others), *warnings))
    write_gate(run, found, markdown_of(found), junit_of(found))
    return found


def _benchmarks(address: str | os.PathLike[str]) -> list[str]:
    """Of a run in any state. What is wrong with its address is reported later."""
    for is_complete in (True, False):
        with suppress(InputError):
            _, record, _ = find_run(address, latest_is_complete=is_complete)
            return [benchmark_in(label) for label in record["data"]]
    return []


def _gated(base: Finished, candidate: Finished, policy: Policy, others: Sequence[str] = ()) -> Gate:
    if candidate.overtaken and candidate.address == base.address:
        raise UnfinishedError(candidate.overtaken)
    matches = match(base, candidate, Choice())
    measured = measure_runs(base, candidate, matches)
    return gate_runs(base, candidate, matches, measured, policy, others)
