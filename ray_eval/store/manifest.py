"""`run.json`: what a run is, what made its replies, and what scored them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, kw_only=True)
class DataInfo:
    split: str
    origin: str
    rows: int
    fingerprint: str
    is_reference: bool
    documents: str
    scorer_version: int
    # The scorer's name and options, unless the benchmark is built in.
    scorer: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class PromptInfo:
    """Hashes of a task's method and first prompts, which are the same for every model."""

    method: str
    first: str
    limit: int | None = None


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """A model, the judge or the highlighter's scorer. None stands for unknown or not applicable."""

    engine: str
    checkpoint: str | None
    gpus: float
    key: str
    adapter: str | None = None
    # Hashes of its own system prompt and of its endpoint's address.
    system: str | None = None
    server: str | None = None
    templated: bool | None = None
    # The libraries on the node that loaded it, and in words each runtime among its replies.
    versions: dict[str, str] | None = None
    runtimes: tuple[str, ...] | None = None
    # Only a judge has these. The snapshot tells an endpoint's model from another of its name.
    name: str = ""
    snapshot: str | None = None


@dataclass(frozen=True, kw_only=True)
class CellInfo:
    """What a cell computes, mostly as hashes. Two runs that agree on all cells are the same job."""

    model: str
    sampling: dict[str, Any]
    method: str
    samples: str
    golds: str
    judge: str | None = None


@dataclass(frozen=True)
class HighlighterInfo:
    scorer: ModelInfo
    recaller: str
    contexts: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Origin:
    """The run whose replies a rescoring has."""

    id: str
    started_at: str
    address: str = ""


@dataclass(frozen=True, kw_only=True)
class Manifest:
    name: str
    state: Literal["running", "incomplete", "complete"]
    started_at: str
    finished_at: str | None
    # The job as it could be written in a file, with its secrets masked.
    job: dict[str, Any]
    data_address: str | None
    limit: int | None
    use_cache: bool
    versions: dict[str, str]
    # A hash of the scoring code. It is None if 0.1.0 resumed the run under other code.
    code: str | None
    # The scored data and the sources of examples, by their labels.
    data: dict[str, DataInfo]
    shots: dict[str, DataInfo]
    # Each task's metrics that no built-in benchmark defines.
    metrics: dict[str, list[dict[str, Any]]]
    prompts: dict[str, PromptInfo]
    models: dict[str, ModelInfo]
    judge: ModelInfo | None
    cells: dict[str, CellInfo]
    highlighter: HighlighterInfo | None
    # The checkpoints of each pattern, the oldest first, and the newest of each training run.
    series: Sequence[Sequence[str]] | None
    newest: Sequence[str] = ()
    # The model keys of a gate's baseline from another run.
    baseline_keys: dict[str, str] = field(default_factory=dict)
    rescored_from: Origin | None = None
    # Why a gate's baseline could not be brought to the candidates' engine, if it could not.
    outdated: str = ""

    @property
    def age(self) -> str:
        """When its replies' run began. Rescoring an old run does not make it new."""
        return (self.rescored_from or self).started_at

    @property
    def entries(self) -> dict[str, dict[str, Any]]:
        """This maps each model's name to its entry in the job."""
        return dict(zip(self.models, self.job["models"], strict=True))
