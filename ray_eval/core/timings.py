"""Where a run's time went."""

from dataclasses import dataclass
from typing import Literal

# "trial" is a swap that is checked against a fresh engine, "shared" an engine that already had the
# weights, and "unfinished" a start that failed or was no longer needed.
Start = Literal["fresh", "swap", "trial", "shared", "unfinished"]


@dataclass(frozen=True, kw_only=True)
class ReplicaTime:
    replica: str
    gpus: float
    start: Start
    start_seconds: float
    # With at least one request, and with none.
    generating_seconds: float = 0
    idle_seconds: float = 0
    # The share of its slots that had a request, while it was generating.
    slots_busy: float = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    tokens_per_second: float = 0


@dataclass(frozen=True, kw_only=True)
class ModelTime:
    model: str
    samples: int
    # Those whose reply was already in the store.
    cached: int
    replicas: tuple[ReplicaTime, ...]


@dataclass(frozen=True, kw_only=True)
class Timings:
    """Of one attempt at a run, from the call of `run` until its metrics were known."""

    seconds: float
    # Before the first stream began, and after the last one ended.
    preparing_seconds: float
    finalising_seconds: float
    # The highlighter's scorer and the judge are among them.
    models: tuple[ModelTime, ...]


def duration(seconds: float) -> str:
    """As a job would write it, such as 1h30m."""
    minutes, rest = divmod(seconds, 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{count:g}{unit}" for count, unit in parts if count)
