"""`runs/<run-id>/`: a run's manifest, metrics and gate.

The manifest, `run.json`, says what the run is, what made its replies, and what scored them.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Any, Literal, TypeVar, cast

import pyarrow as pa
from pydantic import TypeAdapter

from ray_eval.core import FORMAT
from ray_eval.core.cell import CellName, benchmark_in
from ray_eval.core.errors import DamagedError, InputError
from ray_eval.core.results import Gate, Result, Results, Timings
from ray_eval.core.steps import Checkpoint, checkpoint_of
from ray_eval.store import Store
from ray_eval.store.tables import check_format, put_table

T = TypeVar("T")

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
REPORT, SUMMARY = "report.html", "summary.json"
_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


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
    # What confined the programs, if its scorer runs any.
    sandbox: dict[str, Any] = field(default_factory=dict)
    confidential: bool = False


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
    # Each task's metrics that no built-in benchmark defines. Those of lm-eval's tasks follow from
    # their values, and so are each cell's own.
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
    def gates_against(self) -> str | None:
        """The model that its gate names as the baseline. None if that is no model of this run."""
        named: str | None = self.job.get("gate", {}).get("baseline")
        return named if named in self.models else None

    @property
    def baseline_model(self) -> str:
        """The model that its gate names as the baseline, or else its first."""
        return self.gates_against or next(iter(self.models))

    def data_of(self, cell: CellName) -> list[DataInfo]:
        """A context may have chosen the split, and then the cell's label does not show it."""
        if cell.benchmark in self.data:
            return [self.data[cell.benchmark]]
        return [it for label, it in self.data.items() if benchmark_in(label) == cell.benchmark_name]

    @property
    def entries(self) -> dict[str, dict[str, Any]]:
        """This maps each model's name to its entry in the job."""
        return dict(zip(self.models, self.job["models"], strict=True))

    @property
    def in_series(self) -> set[str]:
        """The models that a pattern has found."""
        return {name for names in self.series or () for name in names}

    @property
    def checkpoints(self) -> dict[str, Checkpoint]:
        """This maps each model's name to its place in its training run."""
        found = self.in_series
        return {
            name: checkpoint_of(name, entry, is_of_pattern=name in found)
            for name, entry in self.entries.items()
        }

    def with_steps(self, results: Iterable[Result]) -> tuple[Result, ...]:
        checkpoints = self.checkpoints
        return tuple(replace(it, step=checkpoints[it.model].step) for it in results)


@dataclass(frozen=True)
class Run:
    store: Store
    id: str
    # The highlighter's scored parts, which all runs share, are laid out as a run's under `cache/`.
    folder: str = "runs"
    # This is set for a run that lies in another's folder.
    inner: str = ""

    @property
    def uri(self) -> str:
        return f"{self.store.uri}/{self.folder}/{self.id}{self.inner}"

    @property
    def baseline(self) -> "Run":
        """Where its gate keeps another run's replies, with the scores that this run gives them."""
        return replace(self, inner="/baseline")

    def key(self, name: str) -> str:
        return f"{self.folder}/{self.id}{self.inner}/{name}"


def check_run_id(run_id: str) -> None:
    if not _RUN_ID.fullmatch(run_id):
        raise InputError(
            f"{run_id!r} cannot be a run id. Use up to 128 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit."
        )


def read_manifest(run: Run) -> Manifest | None:
    return get_json(run, "run.json", Manifest)


def is_complete(manifest: Manifest | None) -> bool:
    return manifest is not None and manifest.state == "complete"


def is_done(run: Run, manifest: Manifest) -> bool:
    """Tell whether it is complete, or lacks only as many samples as its job's gate bears."""
    borne = manifest.job.get("gate", {}).get("missing_rows", 0)
    if manifest.state != "incomplete" or not borne:
        return is_complete(manifest)
    with suppress(DamagedError):
        return all(result.unscored <= borne for result in read_results(run).results)
    return False


def write_manifest(run: Run, manifest: Manifest) -> None:
    put_json(run, "run.json", as_stored(manifest))


def write_results(run: Run, results: Results) -> None:
    rows = [asdict(result) for result in results.results]
    # Declared, since nothing can be inferred from a column of nulls or of empty lists.
    types = dict.fromkeys(("value", "ci_low", "ci_high"), pa.float64())
    types |= {"marks": pa.list_(pa.string()), "flags": pa.map_(pa.string(), pa.int64())}
    types["step"] = pa.int64()
    table = pa.table(
        {name: pa.array([row[name] for row in rows], types.get(name)) for name in rows[0]}
    )
    put_table(run.store, run.key("metrics.parquet"), table)
    put_json(run, "metrics.json", results.to_dict())


def read_results(run: Run) -> Results:
    stored = get_json(run, "metrics.json", Results)
    if stored is None:
        if (manifest := read_manifest(run)) and manifest.finished_at:
            raise DamagedError(
                f"{run.uri}/metrics.json is missing. Restore it, or rescore the run."
            )
        raise InputError(
            f"{run.uri} has no metrics yet: it is still running, or it was stopped. "
            "`ray-eval status` tells which. Running the same job again finishes it."
        )
    return replace(stored, run=run.uri)


def read_timings(run: Run) -> tuple[Timings, ...]:
    """Return the timings of earlier attempts, whose metrics may be missing or damaged."""
    with suppress(DamagedError):
        if stored := get_json(run, "metrics.json", Results):
            return stored.timings
    return ()


def as_stored(record: object) -> dict[str, Any]:
    """Return a part of a manifest as it is stored: without the fields that are not set."""
    return dict(_adapter(type(record)).dump_python(record, mode="json", exclude_defaults=True))


def put_json(run: Run, name: str, value: Mapping[str, Any]) -> None:
    text = json.dumps({"format": FORMAT, **value}, indent=2, ensure_ascii=False, allow_nan=False)
    run.store.put(run.key(name), f"{text}\n".encode())


def get_json(run: Run, name: str, kind: type[T]) -> T | None:
    """Read a record. Keys that it has no field for may be a later release's, and are ignored."""
    if (data := run.store.get(run.key(name))) is None:
        return None
    try:
        value = json.loads(data)
        check_format(value["format"], run.uri)
        return cast(T, _adapter(kind).validate_python(value))
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(
            f"{run.uri}/{name} is damaged. Restore it, or move the run out of the store."
        ) from error


def write_gate(run: Run, gate: Gate, markdown: str, junit: str) -> None:
    run.store.delete(run.key(SUMMARY))
    run.store.put(run.key("gate.md"), markdown.encode())
    run.store.put(run.key("gate.xml"), junit.encode())
    put_json(run, "gate.json", gate.to_dict())


def delete_verdict(run: Run) -> None:
    for name in ("gate.json", "gate.md", "gate.xml", SUMMARY, REPORT):
        run.store.delete(run.key(name))


def report_address(run: Run) -> str | None:
    """Return None if no report could be written, or none is yet."""
    with run.store.open(run.key(REPORT)) or nullcontext() as file:
        return f"{run.uri}/{REPORT}" if file else None


def write_acceptance(run: Run, when: str) -> None:
    put_json(run, "accepted.json", {"accepted_at": when})


def is_accepted(run: Run) -> bool:
    return get_json(run, "accepted.json", dict) is not None


def read_gate(run: Run) -> Gate | None:
    return get_json(run, "gate.json", Gate)
