"""Which run `latest` means in a gate, where a trial or a failed night must not be taken."""

from collections.abc import Sequence
from dataclasses import replace

from ray_eval.core.cell import CellName
from ray_eval.core.errors import InputError, UnfinishedError, first_few
from ray_eval.store import Address
from ray_eval.store.finished import FinishedRun, is_latest, open_finished, parse_address
from ray_eval.store.manifest import Manifest
from ray_eval.store.runs import Run, is_accepted, is_done, newest_first, read_gate

Stored = tuple[Run, Manifest]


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
    before = open_baseline(base, after.manifest.name, _limit(after.manifest), after.cells)
    if is_one_store and before.manifest.age > after.manifest.age:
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
        manifest = stored[1]
        shared = columns & manifest.prompts.keys(), models & manifest.models.keys()
        return _fitness(manifest, limit), manifest.name == name, *map(len, shared)

    # The sort is stable, so that of equally fit runs the newest comes first.
    done.sort(key=rank, reverse=True)
    if not (run := next((run for run, manifest in done if _has_passed(run, manifest, runs)), None)):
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
        (run, manifest)
        for run, manifest in newest_first(store)
        if manifest.finished_at or not manifest.rescored_from
    ]
    if not runs:
        raise InputError(f"{store.uri} holds no run. Check the store's address.")
    limit = _limit(base.manifest) if base else None
    best = max(_fitness(manifest, limit) for _, manifest in runs)
    fit = [it for it in runs if _fitness(it[1], limit) == best]
    place = next((i for i, (_, manifest) in enumerate(fit) if base and _follows(manifest, base)), 0)
    run = fit[place][0]
    found = replace(_open(run, model), caveats=(_choice("candidate", run, runs),))
    columns = {cell.column for cell in found.cells}
    rivals = [run for run, manifest in fit[:place] if columns & manifest.prompts.keys()]
    if not rivals:
        return found
    doubt = f"{rivals[0].id}, of another job, is newer and has the same tasks. Name the run to gate"
    return replace(found, doubt=doubt)


def _open(run: Run, model: str | None) -> FinishedRun:
    return open_finished(f"{run.uri}@{model}" if model else run.uri)


def _fitness(manifest: Manifest, limit: int | None) -> tuple[bool, bool, bool]:
    """Real runs come first, and of those the ones with the other side's `--limit`, or with none."""
    return not _is_simulated(manifest), _limit(manifest) == limit, _limit(manifest) is None


def _is_simulated(manifest: Manifest) -> bool:
    models = [*manifest.models.values(), manifest.judge]
    return any(it and it.engine == "simulated" for it in models)


def _limit(manifest: Manifest) -> int | None:
    """Its `--limit`, if that left any sample out."""
    limit: int | None = manifest.limit
    return limit if limit and any(it.rows > limit for it in manifest.data.values()) else None


def _follows(manifest: Manifest, base: FinishedRun) -> bool:
    return manifest.name == base.manifest.name and manifest.age > base.manifest.age


def _has_passed(run: Run, manifest: Manifest, runs: Sequence[Stored]) -> bool:
    """A run needs no verdict only until its job has first had a gate."""
    if is_accepted(run):
        return True
    if gate := read_gate(run):
        return gate.verdict == "pass"
    # A rescoring has no gate of its own, and stands or falls with the run whose replies it has.
    source = manifest.rescored_from and manifest.rescored_from.id
    if stored := next((it for it in runs if it[0].id == source), None):
        return _has_passed(*stored, runs)
    so_far = (it for _, it in runs if it.name == manifest.name and it.age <= manifest.age)
    return not any("gate" in it.job for it in so_far)


def _choice(side: str, chosen: Run, runs: Sequence[Stored]) -> str:
    place = [run for run, _ in runs].index(chosen)
    newer = [f"{it[0].id} ({_why_not(*it, runs[place][1], runs)})" for it in runs[:place]]
    passed_over = f", and not the newer {first_few(newer)}" if newer else ""
    return f"the {side} `latest` is {chosen.id}{passed_over}"


def _why_not(run: Run, manifest: Manifest, taken: Manifest, runs: Sequence[Stored]) -> str:
    if _is_simulated(manifest) and not _is_simulated(taken):
        return "simulated"
    if _limit(manifest) != _limit(taken):
        return f"--limit {manifest.limit}" if _limit(manifest) else "no --limit"
    if manifest.name != taken.name:
        return "of another job"
    if not is_done(run, manifest):
        return "not complete"
    return "has fewer of the cells" if _has_passed(run, manifest, runs) else "has passed no gate"
