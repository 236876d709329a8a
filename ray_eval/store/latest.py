"""Which run `latest` means in a gate, where a trial or a failed night must not be taken."""

import os
from collections.abc import Sequence
from dataclasses import replace

from ray_eval.core.errors import InputError, UnfinishedError, first_few
from ray_eval.store.addresses import is_latest, parse_address
from ray_eval.store.finished import Finished, open_finished
from ray_eval.store.gates import is_accepted, read_gate
from ray_eval.store.runs import Record, Run, age, is_done, newest_first

Address = str | os.PathLike[str]
Stored = tuple[Run, Record]


def open_sides(base: Address, candidate: Address) -> tuple[Finished, Finished]:
    """Whichever side is named guides the choice of the other."""
    (store, named, model), (other_store, _, _) = map(parse_address, (base, candidate))
    before = open_finished(base) if named else None
    after = open_candidate(candidate, before)
    if not before and is_latest(candidate) and store.uri == other_store.uri:
        # As in `latest@base latest@tuned`, which means two models of one run.
        before = _open(after.run, model)
    before = before or open_baseline(base, after.record["name"], _limit(after.record))
    if after.chosen_as and named and before.address == after.address:
        raise UnfinishedError(f"{after.chosen_as}. That is the base itself.")
    return before, after


def open_baseline(
    address: Address, name: str, limit: int | None, but: str | None = None
) -> Finished:
    """For the job `name`. `latest` is never the run `but`, nor one that has not passed its gate."""
    store, named, model = parse_address(address)
    if named:
        return open_finished(address)
    runs = [it for it in newest_first(store) if it[0].id != but]
    records = {run.id: record for run, record in runs}
    if not (done := [it for it in runs if is_done(*it)]):
        raise UnfinishedError(f"{store.uri} holds no complete run.")
    # A stable sort, so that of equally fit runs the newest comes first.
    done.sort(key=lambda it: (_fitness(it[1], limit), it[1]["name"] == name), reverse=True)
    if not (run := next((run for run, _ in done if _may_be_baseline(run, records)), None)):
        raise InputError(
            f"no run of {store.uri} has passed its gate. To take one as the baseline all the same, "
            f"use `ray-eval accept {done[0][0].uri}`."
        )
    return replace(_open(run, model), chosen_as=_choice("baseline", run, runs))


def open_candidate(address: Address, base: Finished | None = None) -> Finished:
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
    found = replace(
        _open(fit[place][0], model), chosen_as=_choice("candidate", fit[place][0], runs)
    )
    columns = {cell.column for cell in found.cells}
    rivals = [run for run, record in fit[:place] if columns & record.get("prompts", {}).keys()]
    if not rivals:
        return found
    doubt = f"{rivals[0].id}, of another job, is newer and has the same tasks. Name the run to gate"
    return replace(found, doubt=doubt)


def _open(run: Run, model: str | None) -> Finished:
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


def _follows(record: Record, base: Finished) -> bool:
    return record["name"] == base.record["name"] and age(record) > age(base.record)


def _may_be_baseline(run: Run, records: dict[str, Record]) -> bool:
    if is_accepted(run):
        return True
    if gate := read_gate(run):
        return gate.verdict == "pass"
    # A rescoring has no gate of its own, and stands or falls with the run whose replies it has.
    if (source := records[run.id].get("rescored_from", {}).get("id")) in records:
        return _may_be_baseline(replace(run, id=source), records)
    return "gate" not in records[run.id]["job"]


def _choice(side: str, chosen: Run, runs: Sequence[Stored]) -> str:
    ids = [run.id for run, _ in runs]
    taken = runs[ids.index(chosen.id)][1]
    newer = [
        f"{run.id} ({_why_not(run, record, taken)})" for run, record in runs[: ids.index(chosen.id)]
    ]
    passed_over = f", and not the newer {first_few(newer)}" if newer else ""
    return f"the {side} `latest` is {chosen.id}{passed_over}"


def _why_not(run: Run, record: Record, taken: Record) -> str:
    if _is_simulated(record) and not _is_simulated(taken):
        return "simulated"
    if _limit(record) != _limit(taken):
        return f"--limit {record['limit']}" if _limit(record) else "no --limit"
    if record["name"] != taken["name"]:
        return "of another job"
    return "has not passed its gate" if is_done(run, record) else "not complete"
