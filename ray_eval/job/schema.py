"""The job file's keys."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    model_validator,
)

from ray_eval.benchmarks import BENCHMARKS, SUITES, without_suites
from ray_eval.contexts.highlight.graph import DEFAULT_GRAPH
from ray_eval.contexts.highlight.recaller import DEFAULT_NLP
from ray_eval.core import limits
from ray_eval.core.errors import unknown
from ray_eval.core.method import Method
from ray_eval.core.secrets import url_identity
from ray_eval.job.context_spec import ContextSpec, combinations
from ray_eval.job.document import expand, override, read_document, typed
from ray_eval.job.section import (
    Count,
    OneOrMore,
    Section,
    Text,
    among,
    checked,
    listed,
    refuse_unknown,
    short_for,
)
from ray_eval.job.shots_spec import ShotsSpec
from ray_eval.methods import METHODS

NO_JUDGE: Final = "none"

_ENGINES = ("auto", "vllm", "transformers", "openai", "simulated")
_ONLY_SECRETS = "at addresses that differ only in their secrets"
_ENDPOINT_KEYS = ("base_url", "api_key_env", "concurrency")


def _method(value: Any) -> Method:
    options = dict(value) if isinstance(value, dict) else {"name": value}
    name = str(options.pop("name", ""))
    if name not in METHODS:
        raise ValueError(unknown("method", name, METHODS))
    refuse_unknown(options, METHODS[name].model_fields, f"{name} option")
    for option, field in METHODS[name].model_fields.items():
        if field.annotation is Method and option in options:
            options[option] = _method(options[option])
    return METHODS[name].model_validate(options)


def _http(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("write it as http://host:port/v1.")
    return url


class SamplingSpec(Section):
    max_tokens: Count | None = None
    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    stop: OneOrMore[Text] | None = None
    seed: int | None = None

    @property
    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class ModelSpec(Section):
    model: Text
    name: str = ""
    engine: Annotated[
        Literal["auto", "vllm", "transformers", "openai", "simulated"], among("engine", _ENGINES)
    ] = "auto"
    revision: Text | None = None
    replicas: Count | None = None
    gpus: Annotated[float, Field(ge=0)] | None = None
    engine_args: Annotated[dict[str, Any], BeforeValidator(typed)] = Field(default_factory=dict)
    sampling: SamplingSpec = SamplingSpec()
    chat_template: bool = True
    base_url: Annotated[str, AfterValidator(_http)] | None = None
    api_key_env: Text | None = None
    concurrency: Count = 64

    @property
    def label(self) -> str:
        return self.name or self.model.rstrip("/").rpartition("/")[2]

    @model_validator(mode="after")
    def _keys_suit_engine(self) -> Self:
        given = self.model_fields_set
        if self.engine != "openai" and (keys := given.intersection(_ENDPOINT_KEYS)):
            raise ValueError(f"`{min(keys)}` is for an endpoint. Add `engine: openai`.")
        if self.engine == "openai" and (keys := given.intersection(("replicas", "gpus"))):
            raise ValueError(f"an endpoint has no `{min(keys)}`. Set `concurrency` instead.")
        if self.engine == "openai" and not self.chat_template:
            raise ValueError("an endpoint applies its own template. Remove `chat_template`.")
        return self


def _judge(value: Any) -> ModelSpec | str:
    if str(value).lower() in (NO_JUDGE, "false", "off"):
        return NO_JUDGE
    if isinstance(value, str):
        # A hub id has a slash, so these can only be OpenAI's.
        is_openais = re.fullmatch(r"(?:gpt-|o\d)[^/]*", value)
        value = {"model": value, "engine": "openai" if is_openais else "auto"}
    return ModelSpec.model_validate(value)


class BenchmarkSpec(Section):
    name: Annotated[str, among("benchmark", [*BENCHMARKS, *SUITES])]
    split: Text | None = None
    path: Text | None = None
    subsets: OneOrMore[Text] = ()
    swap_seed: int | None = None
    corpus: Text | None = None

    @model_validator(mode="after")
    def _is_no_suite(self) -> Self:
        if self.name in SUITES:
            raise ValueError(
                f"a suite takes no keys. Write `{self.name}` alone, or list its parts."
            )
        return self


class TaskSpec(Section):
    benchmarks: Annotated[
        tuple[Annotated[BenchmarkSpec, short_for("name")], ...],
        BeforeValidator(lambda value: without_suites(listed(value))),
    ]
    # By default, each benchmark's own.
    methods: OneOrMore[Annotated[Method, BeforeValidator(_method)]] = ()
    contexts: Annotated[tuple[ContextSpec, ...], BeforeValidator(combinations)] = (ContextSpec(),)
    # By default, the benchmark's own example, if it has one.
    shots: Annotated[ShotsSpec | None, short_for("count", str | int | list)] = None

    @property
    def columns(self) -> int:
        """Its cells for each model."""
        shots = len(self.shots.count) * len(self.shots.seed) if self.shots else 1
        return len(self.benchmarks) * (len(self.methods) or 1) * len(self.contexts) * shots


class HighlighterSpec(Section):
    scorer: Annotated[ModelSpec, short_for("model")] = ModelSpec(model="openai-community/gpt2")
    graph: Text = DEFAULT_GRAPH
    labels: Text | None = None
    nlp: Text = DEFAULT_NLP


class Job(Section):
    name: Text = "run"
    store: Text = "results"
    models: OneOrMore[Annotated[ModelSpec, short_for("model")]]
    judge: Annotated[ModelSpec | Literal["none"] | None, BeforeValidator(_judge)] = None
    highlighter: HighlighterSpec = HighlighterSpec()
    same_questions: bool = True
    sampling: SamplingSpec = SamplingSpec()
    tasks: OneOrMore[TaskSpec]

    @model_validator(mode="after")
    def _is_a_matrix(self) -> Self:
        if not (self.models and self.tasks and all(task.benchmarks for task in self.tasks)):
            raise ValueError("a job needs a model and a task, and each task a benchmark.")
        if (cells := len(self.models) * sum(task.columns for task in self.tasks)) > limits.CELLS:
            raise ValueError(
                f"the job has {cells:,} cells, and the limit is {limits.CELLS:,}. Split it."
            )
        labels = Counter(model.label for model in self.models)
        if twins := [label for label, count in labels.items() if count > 1]:
            raise ValueError(f"two models are named {twins[0]!r}. Give each its own `name`.")
        addresses: dict[tuple[str, str], str] = {}
        for model, url in ((model, model.base_url) for model in self.models if model.base_url):
            if addresses.setdefault((model.model, model.revision or url_identity(url)), url) != url:
                alike = f"at revision {model.revision!r}" if model.revision else _ONLY_SECRETS
                raise ValueError(
                    f"two endpoints serve {model.model!r} {alike}, so they would share replies. "
                    "Give each its own `revision`."
                )
        return self

    def to_dict(self) -> dict[str, Any]:
        """The job as it could be written in a file."""
        written = self.model_dump(mode="json", exclude_unset=True)
        for task, entry in zip(self.tasks, written["tasks"], strict=True):
            entry["methods"] = [method.to_dict() for method in task.methods]
        return written


def read_job(
    source: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Sequence[str] = (),
    store: str | None = None,
) -> Job:
    if isinstance(source, Mapping):
        document, where = dict(source), "the job"
    else:
        document, where = {"name": Path(source).stem, **read_document(Path(source))}, str(source)
    for assignment in overrides:
        document = override(document, assignment)
    if store:
        document["store"] = store
    return checked(Job, expand(document), where)
