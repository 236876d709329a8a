"""Which run `latest` means in a gate, where a trial or a failed night must not be taken."""

import os
from collections.abc import Sequence
from dataclasses import replace

from ray_eval.core.cell import CellName
from ray_eval.core.errors import InputError, UnfinishedError, first_few
from ray_eval.store.finished import FinishedRun, is_latest, open_finished, parse_address
from ray_eval.store.runs import Record, Run, age, is_accepted, is_done, newest_first, read_gate

Address = str | os.PathLike[str]
Stored = tuple[Run, Record]


def open_sides(base: Address, candidate: Address) -> tuple[FinishedRun, FinishedRun]:
    """Whichever side is named guides the choice of the other."""
    store, named, model = parse_address(base)
    before = open_finished(base) if named else None
    after = open_candidate(candidate, before)
    if before:
        if is_latest(candidate) and before.address == after.address:
            raise UnfinishedError(f"{after.caveats[0]}. That is the base itself.")
        return before, after
    is_one_store = store.uri == after.run.store.uri
    if is_one_store and is_latest(candidate):
        # As in `latest@base latest@tuned`, which means two models of one run.
        return _open(after.run, model), after
    before = open_baseline(base, after.record["name"], _limit(after.record), after.cells)
    if is_one_store and age(before.record) > age(after.record):
        raise InputError(f"the base `latest` is {before.run.id}, a later run. Name an earlier one.")
    return before, after


def open_baseline(
    address: Address,
    name: str,
    limit: int | None,
    cells: Sequence[CellName],
    before: str | None = None,
) -> FinishedRun:
    """For those cells of the job `name`. If the run `before` exists, `latest` is an earlier one."""
    store, named, model = parse_address(address)
    if named:
        return open_finished(address)
    runs = newest_first(store)
    ids = [run.id for run, _ in runs]
    runs = runs[ids.index(before) + 1 :] if before in ids else runs
    if not (done := [it for it in runs if is_done(*it)]):
        raise UnfinishedError(f"{store.uri} holds no complete run.")
    columns, models = {it.column for it in cells}, {model} if model else {it.model for it in cells}

    def rank(stored: Stored) -> tuple[object, ...]:
        """A run of only some of the tasks or models would leave the others without a baseline."""
        record = stored[1]
        shared = columns & record.get("prompts", {}).keys(), models & record["models"].keys()
        return _fitness(record, limit), record["name"] == name, *map(len, shared)

    # The sort is stable, so that of equally fit runs the newest comes first.
    done.sort(key=rank, reverse=True)
    if not (run := next((run for run, record in done if _has_passed(run, record, runs)), None)):
        raise InputError(
            f"no run of {store.uri} has passed its gate. To take one as the baseline all the same, "
            f"use `ray-eval accept {done[0][0].uri}`."
        )
    return replace(_open(run, model), caveats=(_choice("baseline", run, runs),))


def open_candidate(address: Address, base: FinishedRun | None = None) -> FinishedRun:
    """`latest` may be in any state, so that a night that failed does not pass on the one before."""
    store, named, model = parse_address(address)
    if named:
        return open_finished(address)
    # A rescoring that was stopped is never resumed, and says nothing of the job.
    runs = [
        (run, record)
        for run, record in newest_first(store)
        if record["finished_at"] or "rescored_from" not in record
    ]
    if not runs:
        raise InputError(f"{store.uri} holds no run. Check the store's address.")
    limit = _limit(base.record) if base else None
    best = max(_fitness(record, limit) for _, record in runs)
    fit = [it for it in runs if _fitness(it[1], limit) == best]
    place = next((i for i, (_, record) in enumerate(fit) if base and _follows(record, base)), 0)
    run = fit[place][0]
    found = replace(_open(run, model), caveats=(_choice("candidate", run, runs),))
    columns = {cell.column for cell in found.cells}
    rivals = [run for run, record in fit[:place] if columns & record.get("prompts", {}).keys()]
    if not rivals:
        return found
    doubt = f"{rivals[0].id}, of another job, is newer and has the same tasks. Name the run to gate"
    return replace(found, doubt=doubt)


def _open(run: Run, model: str | None) -> FinishedRun:
    return open_finished(f"{run.uri}@{model}" if model else run.uri)


def _fitness(record: Record, limit: int | None) -> tuple[bool, bool, bool]:
    """Real runs come first, and of those the ones with the other side's `--limit`, or with none."""
    return not _is_simulated(record), _limit(record) == limit, _limit(record) is None


def _is_simulated(record: Record) -> bool:
    models = [*record["models"].values(), record.get("judge")]
    return any(it and it["engine"] == "simulated" for it in models)


def _limit(record: Record) -> int | None:
    """Its `--limit`, if that left any sample out."""
    limit: int | None = record["limit"]
    return limit if limit and any(it["rows"] > limit for it in record["data"].values()) else None


def _follows(record: Record, base: FinishedRun) -> bool:
    return record["name"] == base.record["name"] and age(record) > age(base.record)


def _has_passed(run: Run, record: Record, runs: Sequence[Stored]) -> bool:
    """A run needs no verdict only until its job has first had a gate."""
    if is_accepted(run):
        return True
    if gate := read_gate(run):
        return gate.verdict == "pass"
    # A rescoring has no gate of its own, and stands or falls with the run whose replies it has.
    source = record.get("rescored_from", {}).get("id")
    if stored := next((it for it in runs if it[0].id == source), None):
        return _has_passed(*stored, runs)
    so_far = (it for _, it in runs if it["name"] == record["name"] and age(it) <= age(record))
    return not any("gate" in it["job"] for it in so_far)


def _choice(side: str, chosen: Run, runs: Sequence[Stored]) -> str:
    place = [run for run, _ in runs].index(chosen)
    newer = [f"{it[0].id} ({_why_not(*it, runs[place][1], runs)})" for it in runs[:place]]
    passed_over = f", and not the newer {first_few(newer)}" if newer else ""
    return f"the {side} `latest` is {chosen.id}{passed_over}"


def _why_not(run: Run, record: Record, taken: Record, runs: Sequence[Stored]) -> str:
    if _is_simulated(record) and not _is_simulated(taken):
        return "simulated"
    if _limit(record) != _limit(taken):
        return f"--limit {record['limit']}" if _limit(record) else "no --limit"
    if record["name"] != taken["name"]:
        return "of another job"
    if not is_done(run, record):
        return "not complete"
    return "has fewer of the cells" if _has_passed(run, record, runs) else "has passed no gate"
