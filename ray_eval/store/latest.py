"""Chooses the runs that `latest` stands for in a gate: neither trials nor nights that failed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ray_eval.core.cell import CellName
from ray_eval.core.errors import FIRST_FEW, InputError, UnfinishedError, first_few
from ray_eval.store import Address
from ray_eval.store.finished import ScoredRun, is_latest, open_finished, parse_address
from ray_eval.store.run_index import Entry, Facts, facts_of, newest_first, with_manifests
from ray_eval.store.runs import Manifest, Run, is_accepted, is_done, read_gate


def open_sides(base: Address, candidate: Address) -> tuple[ScoredRun, ScoredRun]:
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
        # `latest@base latest@tuned` means two models of one run.
        return _open(after.run, model), after
    before = open_baseline(base, after.manifest.name, facts_of(after.manifest).limit, after.cells)
    if is_one_store and before.manifest.age > after.manifest.age:
        raise InputError(f"the base `latest` is {before.run.id}, a later run. Name an earlier one.")
    return before, after


def open_baseline(
    address: Address,
    name: str,
    limit: int | None,
    cells: Sequence[CellName],
    before: str | None = None,
) -> ScoredRun:
    """Open the job's baseline. If the run `before` exists, `latest` is an earlier one."""
    store, named, model = parse_address(address)
    if named:
        return open_finished(address)
    entries = newest_first(store)
    ids = [it.run.id for it in entries]
    entries = entries[ids.index(before) + 1 :] if before in ids else entries
    columns, models = {it.column for it in cells}, {model} if model else {it.model for it in cells}

    def rank(entry: Entry) -> tuple[object, ...]:
        """A run of only some of the tasks or models would leave the others without a baseline."""
        facts = entry.facts
        shared = columns.intersection(facts.columns), models.intersection(facts.models)
        return _fitness(facts, limit), facts.name == name, *map(len, shared)

    best = None
    # The sort is stable, so that of equally fit runs the newest comes first.
    for entry, manifest in with_manifests(sorted(entries, key=rank, reverse=True)):
        if is_done(entry.run, manifest):
            if _has_passed(entry, manifest, entries):
                caveat = _choice("baseline", entry, entries)
                return replace(_open(entry.run, model), caveats=(caveat,))
            best = best or entry.run
    if not best:
        raise UnfinishedError(f"{store.uri} holds no complete run.")
    raise InputError(
        f"no run of {store.uri} has passed its gate. To take one as the baseline all the same, "
        f"use `ray-eval accept {best.uri}`."
    )


def open_candidate(address: Address, base: ScoredRun | None = None) -> ScoredRun:
    """`latest` may be in any state, so that a night that failed does not pass on the one before."""
    store, named, model = parse_address(address)
    if named:
        return open_finished(address)
    entries, limit = newest_first(store), facts_of(base.manifest).limit if base else None
    ranked = sorted(entries, key=lambda it: _fitness(it.facts, limit), reverse=True)
    if not (best := next(_without_stopped_rescorings(ranked), None)):
        raise InputError(f"{store.uri} holds no run. Check the store's address.")
    fit = [it for it in entries if _fitness(it.facts, limit) == _fitness(best.facts, limit)]
    chosen = next(
        _without_stopped_rescorings(it for it in fit if base and _follows(it.facts, base)), best
    )
    found = replace(_open(chosen.run, model), caveats=(_choice("candidate", chosen, entries),))
    columns = {cell.column for cell in found.cells}
    rivals = (it for it in fit[: fit.index(chosen)] if columns.intersection(it.facts.columns))
    if not (rival := next(_without_stopped_rescorings(rivals), None)):
        return found
    doubt = f"{rival.run.id}, of another job, is newer and has the same tasks. Name the run to gate"
    return replace(found, doubt=doubt)


def _without_stopped_rescorings(entries: Iterable[Entry]) -> Iterator[Entry]:
    """A rescoring that was stopped is never resumed, and says nothing of the job."""
    return (it for it, own in with_manifests(entries) if own.finished_at or not own.rescored_from)


def _open(run: Run, model: str | None) -> ScoredRun:
    return open_finished(f"{run.uri}@{model}" if model else run.uri)


def _fitness(facts: Facts, limit: int | None) -> tuple[bool, bool, bool]:
    """Real runs come first, and of those the ones with the other side's `--limit`, or with none."""
    return not facts.is_simulated, facts.limit == limit, facts.limit is None


def _follows(facts: Facts, base: ScoredRun) -> bool:
    return facts.name == base.manifest.name and facts.age > base.manifest.age


def _has_passed(entry: Entry, manifest: Manifest, entries: Sequence[Entry]) -> bool:
    """A run needs no verdict only until its job has first had a gate."""
    if is_accepted(entry.run):
        return True
    if gate := read_gate(entry.run):
        return gate.verdict == "pass"
    # A rescoring has no gate of its own, and stands or falls with the run whose replies it has.
    sources = (it for it in entries if it.run.id == entry.facts.rescored_from)
    if source := next(with_manifests(sources), None):
        return _has_passed(*source, entries)
    so_far = (
        it for it in entries if it.facts.name == manifest.name and it.facts.age <= manifest.age
    )
    gated = with_manifests(it for it in so_far if it.facts.has_gate)
    return not ("gate" in manifest.job or any(gated))


def _choice(side: str, chosen: Entry, entries: Sequence[Entry]) -> str:
    newer = entries[: entries.index(chosen)]
    named = [
        f"{entry.run.id} ({_why_not(entry, manifest, chosen.facts, entries)})"
        for entry, manifest in with_manifests(newer[:FIRST_FEW])
    ]
    named += [entry.run.id for entry in newer[FIRST_FEW:]]
    passed_over = f", and not the newer {first_few(named)}" if named else ""
    return f"the {side} `latest` is {chosen.run.id}{passed_over}"


def _why_not(entry: Entry, manifest: Manifest, taken: Facts, entries: Sequence[Entry]) -> str:
    facts = entry.facts
    if facts.is_simulated and not taken.is_simulated:
        return "simulated"
    if facts.limit != taken.limit:
        return f"--limit {facts.limit}" if facts.limit else "no --limit"
    if facts.name != taken.name:
        return "of another job"
    if not is_done(entry.run, manifest):
        return "not complete"
    has_passed = _has_passed(entry, manifest, entries)
    return "has fewer of the cells" if has_passed else "has passed no gate"
