"""Results over time."""

from dataclasses import dataclass

from ray_eval.core.results import Result


@dataclass(frozen=True, kw_only=True)
class HistoryPoint(Result):
    run: str
    # Of the run that made the replies, which for a rescoring is an earlier one.
    started_at: str
    # The model as the job names it, and its identity in the cache.
    checkpoint: str
    model_key: str
    # What else than the model differs from the run before: data, prompts, scorer and so on.
    changed: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class History:
    """The oldest point first. `notes` names the runs that are left out."""

    store: str
    points: tuple[HistoryPoint, ...]
    notes: tuple[str, ...]
