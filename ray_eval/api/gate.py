"""`gate`: whether a candidate has regressed, asked by itself or at the end of a run."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ray_eval.analysis.comparing import measure_runs
from ray_eval.analysis.gating import gate_runs, undecided
from ray_eval.analysis.matching import Choice, match
from ray_eval.core.cell import benchmark_in
from ray_eval.core.comparison import Gate, Policy
from ray_eval.core.errors import InputError, RayEvalError, UnfinishedError, explain, first_few
from ray_eval.job.baseline import Gating, candidates_of
from ray_eval.job.policy import check_metrics, read_policy
from ray_eval.job.record import now
from ray_eval.job.stored_baseline import rescored_baseline
from ray_eval.report.junit import junit_of
from ray_eval.report.markdown import markdown_of
from ray_eval.store import put_file
from ray_eval.store.addresses import parse_address
from ray_eval.store.finished import Finished, open_finished
from ray_eval.store.gates import write_acceptance, write_gate
from ray_eval.store.latest import open_candidate, open_sides
from ray_eval.store.runs import Run, is_done, newest_first, read_record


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
        if policy is not None:
            rules = read_policy(policy, [*_benchmarks(base), *_benchmarks(candidate)])
        before, after = open_sides(base, candidate)
        check_metrics(rules, {result.metric for result in after.results.results})
        found = _gated(before, after, rules)
    except RayEvalError as error:
        # Files from an earlier night must not be left to say that this one passed.
        found = written(undecided(os.fspath(base), os.fspath(candidate), rules, explain(error)))
        if isinstance(error, UnfinishedError):
            return found
        raise
    return written(found)


def accept(run: str | os.PathLike[str]) -> str:
    """Let a run that did not pass its gate be taken as the `latest` baseline. Gives its address."""
    _, named, model = parse_address(run)
    if model is not None or (named and named.inner):
        raise InputError("a run is accepted whole. Remove what follows its id.")
    found = open_candidate(run)
    if not is_done(found.run, found.record):
        raise InputError(f"{found.run.uri} has unscored samples. Run its job again to finish it.")
    write_acceptance(found.run, now())
    return found.run.uri


def gate_job(run: Run, gating: Gating, warnings: Sequence[str] = (), news: str = "") -> Gate:
    """Stores its verdict with the run. `news` heads it, and the `warnings` go with it."""
    this = open_finished(run.uri)
    base = gating.baseline
    base = replace(this, models=[base]) if isinstance(base, str) else base
    candidates = candidates_of(run, this.record, gating)
    others = [it for it in this.models if it not in (*candidates, gating.baseline)]
    rescored = rescored_baseline(run, base)
    found = _gated(base, replace(this, models=candidates), gating.policy, others, rescored)
    notes = [*found.notes, *warnings]
    if others:
        notes.append(f"not gated again, after an earlier night's verdict: {first_few(others)}")
    is_fit = is_done(run, this.record) and not this.record["limit"]
    if base.caveats and is_fit and found.verdict != "pass":
        notes.append(f"to make this run the baseline: ray-eval accept {shlex.quote(run.uri)}")
    found = replace(found, caveats=(*filter(None, [news]), *found.caveats), notes=tuple(notes))
    write_gate(run, found, markdown_of(found), junit_of(found))
    return found


def _benchmarks(address: str | os.PathLike[str]) -> list[str]:
    """Those of the run, or of any run that `latest` may be. A wrong address is reported later."""
    with suppress(InputError):
        store, run, _ = parse_address(address)
        records = [read_record(run)] if run else [record for _, record in newest_first(store)]
        return [benchmark_in(label) for it in records if it for label in it["data"]]
    return []


def _gated(
    base: Finished,
    candidate: Finished,
    policy: Policy,
    others: Sequence[str] = (),
    rescored: Finished | None = None,
) -> Gate:
    """The base says which cells there must be, and `rescored` has its scores, if it is given."""
    matches, scored = match(base, candidate, Choice()), rescored or base
    measured = measure_runs(scored, candidate, matches)
    found = gate_runs(scored, candidate, matches, measured, policy, others)
    return replace(found, base=base.address, rescored_base=rescored.address if rescored else "")
