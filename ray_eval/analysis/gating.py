"""The gate: whether a candidate may pass, under a policy."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace

from ray_eval.analysis.comparing import comparisons_of
from ray_eval.analysis.measuring import Measured, drop_in_points
from ray_eval.analysis.pairing import Matches
from ray_eval.core.cell import UNANSWERED, CellName
from ray_eval.core.errors import first_few
from ray_eval.core.results import Comparison, Comparisons, Gate, GateVerdict, Policy, Result
from ray_eval.core.scorer import SCALES
from ray_eval.store.finished import ScoredRun

# A model, and why there is no verdict on it.
Doubt = tuple[str, str]

# Shares of a cell's samples that have no answer: one that is named, and one that voids a base.
NOTABLE_SHARE = 0.05
_VOIDING_SHARE = 0.5


def gate_runs(
    base: ScoredRun,
    candidate: ScoredRun,
    matches: Matches,
    measured: Sequence[Measured],
    policy: Policy,
    others: Sequence[str] = (),
) -> Gate:
    """`others` are models of the candidate's run that are not compared, and must be scored."""
    found = comparisons_of(base, candidate, matches, measured, policy, gating=True)
    models = list(
        dict.fromkeys(it.model for it in (*(b for _, b in matches.pairs), *matches.extra))
    )
    tested = {it.cell for it in found.comparisons}
    untested = [cell for _, cell in matches.pairs if cell not in tested]
    doubts = [
        *((model, why) for model in models for why in _lacks(model, matches, policy)),
        *_unscored(candidate, [*matches.extra, *untested], others, policy),
        *_untested(base, matches, found, policy),
        *((model, it.doubt) for it in (base, candidate) for model in models if it.doubt),
    ]
    compared = {it.metric for it in found.comparisons}
    if lacking := [name for name in policy.metrics if name not in compared]:
        doubts += [
            (model, f"the two sides do not both have {lacking[0]}, or it is not gated")
            for model in models
        ]
    if matches.unused and policy.required is None:
        doubts.append(("", f"the base has models that were not run: {first_few(matches.unused)}"))
    prefix = "" if base.run.uri == candidate.run.uri else "the baseline's "
    unanswered = (
        *_unanswered(candidate, candidate.cells, ""),
        *_unanswered(base, [cell for cell, _ in matches.pairs], prefix),
    )
    gate = decide(found, policy, models, doubts)
    return replace(gate, unanswered=tuple(dict.fromkeys(unanswered)))


def undecided(base: str, candidate: str, policy: Policy, why: str) -> Gate:
    """Return an inconclusive gate, for runs that cannot be compared at all."""
    found = Comparisons(
        base=base,
        candidate=candidate,
        level=policy.level,
        correction=policy.correction,
        complete=False,
    )
    return decide(found, policy, [], [("", why)])


def decide(
    found: Comparisons, policy: Policy, models: Sequence[str], doubts: Sequence[Doubt] = ()
) -> Gate:
    """A regression outranks a doubt: what was not measured cannot undo what was."""
    primary = [it for it in found.comparisons if it.primary]
    drops = [it for it in (*primary, *found.overall) if it.verdict == "regression"]
    doubts = [*doubts, *((it.model, why) for it in primary if (why := doubt_of(it, policy)))]

    def outcome(model: str | None) -> GateVerdict:
        if any(model in (None, it.model) for it in drops):
            return "regression"
        return "inconclusive" if any(model in (None, of) for of, _ in doubts) else "pass"

    return Gate(
        **{field.name: getattr(found, field.name) for field in fields(found)},
        verdict=outcome(None),
        verdicts={model: outcome(model) for model in models},
        regressions=tuple(map(drop_of, drops)),
        doubts=tuple(dict.fromkeys(why for _, why in doubts)),
        policy=policy,
    )


def drop_of(found: Comparison) -> str:
    drop = drop_in_points(found)
    unit = "%" if found.unit == "number" else " points"
    side = "above" if found.lower_is_better else "below"
    base = "the base" if found.base_model == found.model else found.base_model
    return (
        f"{found.label}: {found.metric} is {drop:.3g}{unit} {side} {base}'s "
        f"(adjusted p = {found.p_adjusted:.2g})"
    )


def doubt_of(found: Comparison, policy: Policy) -> str:
    """Return why the comparison is not sound enough for the policy, or else empty text."""
    if _misses_too_many(found, policy):
        how = f"{found.missing:,} sample(s) missing, and the policy bears {policy.missing_rows:,}"
    elif found.verdict == "not_comparable":
        how = "not comparable" if found.p is not None else f"{found.metric} is undefined"
    elif not (how := _blindness(found, policy)):
        return ""
    return f"{found.label}: {how}" + f" ({'; '.join(found.notes)})" * bool(found.notes)


def _blindness(found: Comparison, policy: Policy) -> str:
    """Return why no drop could have shown, where none did and the policy needs to know."""
    if found.verdict != "not_significant" or not _is_required(found, policy):
        return ""
    if _is_void(found):
        return (
            f"the base has no answer for {found.base_unanswered:,} of {found.n:,} samples, so a "
            f"drop in {found.metric} could not show. Check `max_tokens`, and the replies' form"
        )
    if is_too_small(found, policy):
        start = f"{found.base:.3g}" if found.unit == "number" else f"{_points(found):.3g} points"
        return (
            f"{found.n:,} sample(s) are too few to show any drop in {found.metric} from {start}. "
            f"Add samples, or leave {found.cell.benchmark_name} out of the policy's `required`"
        )
    return ""


def is_too_small(found: Comparison, policy: Policy) -> bool:
    """Tell whether nothing but the number of its samples keeps a required cell from a verdict."""
    to_lose = 100 - _points(found) if found.lower_is_better else _points(found)
    is_borne = found.unit != "number" and 0 < to_lose <= policy.tolerated(found.cell.benchmark_name)
    is_blind = found.verdict == "not_significant" and found.detectable_drop is None
    is_sound = not (_is_void(found) or _misses_too_many(found, policy))
    return is_blind and is_sound and _is_required(found, policy) and not is_borne


def _misses_too_many(found: Comparison, policy: Policy) -> bool:
    """Each side may miss as many, or a baseline's own would count against every later night."""
    return max(found.base_unscored, found.missing - found.base_unscored) > policy.missing_rows


def _is_required(found: Comparison, policy: Policy) -> bool:
    return policy.required is None or found.cell.benchmark_name in policy.required


def _is_void(found: Comparison) -> bool:
    return found.base_unanswered > _VOIDING_SHARE * found.n


def _points(found: Comparison) -> float:
    return (found.base or 0) * 100 / SCALES[found.unit]


def _unanswered(run: ScoredRun, cells: Sequence[CellName], prefix: str) -> Iterator[str]:
    totals = run.results.headlines
    for cell in cells:
        count, how = without_answer(totals[cell])
        if count > NOTABLE_SHARE * totals[cell].n:
            yield f"{prefix}{cell}: {how}, of {totals[cell].n:,}"


def without_answer(of: Result) -> tuple[int, str]:
    """Count the samples that have no answer, and say how they failed."""
    counts = {status: of.counts[status] for status in UNANSWERED if of.counts[status]}
    return sum(counts.values()), ", ".join(f"{it:,} {status}" for status, it in counts.items())


def _lacks(model: str, matches: Matches, policy: Policy) -> Iterator[str]:
    compared = {cell.benchmark_name for _, cell in matches.pairs if cell.model == model}
    absent = [
        cell
        for cell in matches.absent
        if cell.model == model
        and (policy.required is None or cell.benchmark_name in policy.required)
    ]
    if absent:
        remedy = " List only what is needed in the policy's `required`." * (policy.required is None)
        yield f"the baseline has cells that were not run: {first_few(absent)}.{remedy}"
    named = compared | {cell.benchmark_name for cell in absent}
    if unseen := [name for name in policy.required or () if name not in named]:
        yield f"{model}: required, and not in both runs: {first_few(unseen)}"
    elif not named:
        yield f"{model}: nothing in the base to compare it with. Pick a baseline, as in RUN@name."


def _untested(
    base: ScoredRun, matches: Matches, found: Comparisons, policy: Policy
) -> Iterator[Doubt]:
    """Give what a verdict would rest on, of lm-eval's tasks, and what has not been tested."""
    tested = {(it.cell, it.metric) for it in found.comparisons}
    cells, models = {cell for cell, _ in tested}, {cell.model for cell, _ in tested}
    for before, cell in matches.pairs:
        for metric in base.manifest.metrics.get(str(before), ()):
            if metric["primary"] and (cell, metric["name"]) not in tested:
                yield cell.model, f"{cell}: it has no {metric['name']} that can be gated"
        is_needed = cell.benchmark_name in (policy.required or ()) or cell.model not in models
        if is_needed and cell not in cells:
            yield cell.model, f"{cell}: the two sides share no metric that can be gated"


def _unscored(
    candidate: ScoredRun, cells: Sequence[CellName], others: Sequence[str], policy: Policy
) -> Iterator[Doubt]:
    """Give the unscored samples of the cells that no comparison looks at."""
    extra = set(cells)
    for result in candidate.results.results:
        unseen = result.cell in extra or result.model in others
        if unseen and result.subset == "all" and result.unscored > policy.missing_rows:
            yield result.model, f"{result.cell}: {result.unscored:,} sample(s) unscored"
