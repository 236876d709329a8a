"""The job file's keys."""

import re
from collections import Counter
from itertools import product
from typing import Annotated, Any, Final, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    ValidationInfo,
    model_validator,
)

from ray_eval.benchmarks import without_suites
from ray_eval.benchmarks.lm_eval import PREFIX
from ray_eval.config.benchmarks import benchmark_spec
from ray_eval.config.document import template_variables, typed
from ray_eval.config.exports import ExportSpec
from ray_eval.config.lm_eval import LmEvalSpec
from ray_eval.config.registry import method_of, registry_in
from ray_eval.config.sections import (
    BenchmarkSpec,
    ContextSpec,
    Count,
    Duration,
    GateSpec,
    OneOrMore,
    Section,
    ShotsSpec,
    Text,
    combinations,
    listed,
    short_for,
)
from ray_eval.contexts.recaller import DEFAULT_GRAPH, DEFAULT_NLP
from ray_eval.core import limits
from ray_eval.core.generation import Sampling
from ray_eval.core.method import Method
from ray_eval.core.plugins import PluginRef, PluginSource
from ray_eval.core.secrets import url_identity

NO_JUDGE: Final = "none"
WILDCARD = "*"

_NOT_TEMPLATE_VARIABLES = ("add_generation_prompt", "messages", "strftime_now", "tokenize")
_ONLY_SECRETS = "at addresses that differ only in their secrets"
_ENDPOINT_KEYS = ("base_url", "api_key_env", "concurrency")


def _engine(name: str, info: ValidationInfo) -> str:
    registry_in(info).plugin("engine", name)
    return name


def _http(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        raise ValueError("write it as http://host:port/v1.")
    return url


def _two_tags(tags: Any) -> Any:
    if not (isinstance(tags, list | tuple) and len(tags) == 2 and tags[0] != tags[1]):
        raise ValueError('give an opening and a closing tag, as in ["<plan>", "</plan>"].')
    return tags


class SamplingSpec(Section):
    max_tokens: Count | None = None
    temperature: Annotated[float, Field(ge=0)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    top_k: Annotated[int, Field(ge=-1), AfterValidator(lambda k: max(k, 0))] | None = None
    min_p: Annotated[float, Field(ge=0, le=1)] | None = None
    presence_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None
    frequency_penalty: Annotated[float, Field(ge=-2, le=2)] | None = None
    repetition_penalty: Annotated[float, Field(gt=0)] | None = None
    reasoning_effort: Text | None = None
    stop: OneOrMore[Text] | None = None
    seed: int | None = None

    @property
    def given(self) -> dict[str, Any]:
        return self.model_dump(exclude_none=True)


class ModelSpec(Section):
    model: Text
    name: str = ""
    engine: Annotated[str, AfterValidator(_engine)] = "auto"
    revision: Text | None = None
    adapter: Text | None = None
    step: Annotated[int, Field(ge=0, lt=2**63)] | None = None
    replicas: Count | None = None
    gpus: Annotated[float, Field(ge=0)] | None = None
    engine_args: Annotated[dict[str, Any], BeforeValidator(typed)] = Field(default_factory=dict)
    sampling: SamplingSpec = SamplingSpec()
    system: str = ""
    reasoning_tags: Annotated[tuple[Text, Text], BeforeValidator(_two_tags)] | None = None
    chat_template: bool = True
    chat_template_kwargs: Annotated[dict[str, Any], BeforeValidator(template_variables)] = Field(
        default_factory=dict
    )
    batch_invariant: bool = False
    base_url: Annotated[str, AfterValidator(_http)] | None = None
    api_key_env: Text | None = None
    concurrency: Count = 64
    # These are for a pattern: how many checkpoints, and a file that marks each as complete.
    newest: Count | None = None
    ready: Text | None = None

    _plugin: PluginRef | None = PrivateAttr(None)

    @property
    def plugin(self) -> PluginRef | None:
        """This is the plug-in of its engine, or None for a built-in engine."""
        return self._plugin

    @property
    def is_pattern(self) -> bool:
        return WILDCARD in self.model and self.engine != "openai"

    @property
    def label(self) -> str:
        return self.name or (self.adapter or self.model).rstrip("/").rpartition("/")[2]

    def check_sampling(self, sampling: SamplingSpec) -> None:
        if sampling.reasoning_effort and self.engine in ("auto", "vllm", "transformers"):
            raise ValueError(
                f"`reasoning_effort` is for endpoints, and {self.label} would ignore it. Put it in "
                "an endpoint's own `sampling`; a local model takes it in `chat_template_kwargs`."
            )

    @model_validator(mode="after")
    def _keys_suit_engine(self, info: ValidationInfo) -> Self:
        self._plugin = self._plugin or registry_in(info).plugin("engine", self.engine)
        given = self.model_fields_set
        if not self.is_pattern and (keys := given.intersection(("newest", "ready"))):
            raise ValueError(f"`{min(keys)}` is for a pattern, such as s3://ckpts/step-*.")
        if self.is_pattern and self.step is not None:
            raise ValueError("a pattern's checkpoints each have their own `step`. Remove it.")
        if self.engine != "openai" and (keys := given.intersection(_ENDPOINT_KEYS)):
            raise ValueError(f"`{min(keys)}` is for an endpoint. Add `engine: openai`.")
        if self.engine == "openai" and (keys := given.intersection(("replicas", "gpus"))):
            raise ValueError(f"an endpoint has no `{min(keys)}`. Set `concurrency` instead.")
        if self.adapter and self.engine not in ("auto", "vllm"):
            raise ValueError("`adapter` is for `engine: vllm`. Or merge it into its base.")
        if self.engine == "openai" and not self.chat_template:
            raise ValueError("an endpoint applies its own template. Remove `chat_template`.")
        if self.plugin and (keys := given.intersection(("chat_template", "chat_template_kwargs"))):
            raise ValueError(f"a plug-in applies its own template. Remove `{min(keys)}`.")
        if self.chat_template_kwargs and not self.chat_template:
            raise ValueError("`chat_template_kwargs` need the template. Remove `chat_template`.")
        if fixed := self.chat_template_kwargs.keys() & _NOT_TEMPLATE_VARIABLES:
            raise ValueError(f"`chat_template_kwargs` cannot set {min(fixed)!r}. Remove it.")
        if self.batch_invariant and self.engine not in ("auto", "vllm"):
            raise ValueError("`batch_invariant` is for `engine: vllm`. Remove it.")
        self.check_sampling(self.sampling)
        return self


def _judge(value: Any, info: ValidationInfo) -> ModelSpec | str:
    if str(value).lower() in (NO_JUDGE, "false", "off"):
        return NO_JUDGE
    if isinstance(value, str):
        # A hub id has a slash, so these can only be OpenAI's.
        is_openais = re.fullmatch(r"(?:gpt-|o\d)[^/]*", value)
        value = {"model": value, "engine": "openai" if is_openais else "auto"}
    return _single(ModelSpec.model_validate(value, context=info.context))


def _single(spec: ModelSpec) -> ModelSpec:
    if spec.is_pattern:
        raise ValueError("only an entry of `models` can be a pattern. Name one checkpoint.")
    return spec


def _with_suites_spelled_out(value: Any, info: ValidationInfo) -> list[Any]:
    return without_suites(listed(value), registry_in(info).own("benchmark"))


class TaskSpec(Section):
    benchmarks: Annotated[
        tuple[Annotated[BenchmarkSpec, BeforeValidator(benchmark_spec)], ...],
        BeforeValidator(_with_suites_spelled_out),
    ]
    methods: OneOrMore[Annotated[Method, BeforeValidator(method_of)]] = ()
    contexts: Annotated[tuple[ContextSpec, ...], BeforeValidator(combinations)] = (ContextSpec(),)
    # By default a prompt shows the benchmark's own example, if it has one.
    shots: Annotated[ShotsSpec | None, short_for("count", str | int | list)] = None
    repeats: Annotated[Count, Field(le=limits.REPEATS)] = 1
    sampling: SamplingSpec = SamplingSpec()
    limit: Count | None = None

    @model_validator(mode="after")
    def _suits_lm_eval(self) -> Self:
        instead = {
            "methods": self.methods and "It has prompts of its own",
            "contexts": any(it.label for it in self.contexts) and "It has prompts of its own",
            "shots": self.shots and "Its entry takes `num_fewshot`",
            "repeats": self.repeats > 1 and "A task file has its own `repeats`",
        }
        for spec, key in product(self.benchmarks, instead):
            if isinstance(spec, LmEvalSpec) and instead[key]:
                raise ValueError(
                    f"`{key}` cannot apply to {spec.name}, which lm-eval builds. {instead[key]}. "
                    f"Give it a task without `{key}`."
                )
        return self

    def limit_under(self, limit: int | None) -> int | None:
        """Return the lower of its own limit and the run's."""
        return min(filter(None, [limit, self.limit]), default=None)

    @property
    def columns(self) -> int:
        shots = len(self.shots.count) * len(self.shots.seed) if self.shots else 1
        return len(self.benchmarks) * (len(self.methods) or 1) * len(self.contexts) * shots


class HighlighterSpec(Section):
    scorer: Annotated[ModelSpec, short_for("model"), AfterValidator(_single)] = ModelSpec(
        model="openai-community/gpt2"
    )
    graph: Text = DEFAULT_GRAPH
    labels: Text | None = None
    nlp: Text = DEFAULT_NLP


def _gate(value: Any, info: ValidationInfo) -> GateSpec:
    names = [spec.name for task in info.data.get("tasks", ()) for spec in task.benchmarks]
    keys = {"baseline": value} if isinstance(value, str) else value
    return GateSpec.model_validate(keys, context=[*names, PREFIX])


class Timeouts(Section):
    """In seconds. The docs' page on failures says what each bounds."""

    gpu: Duration = 3600
    start: Duration = 3600
    stall: Duration = 900
    errors: Duration = 300


class Job(Section):
    name: Text = "run"
    store: Text = "results"
    plugins: OneOrMore[Text] = ()
    models: OneOrMore[Annotated[ModelSpec, short_for("model")]]
    judge: Annotated[ModelSpec | Literal["none"] | None, BeforeValidator(_judge)] = None
    highlighter: HighlighterSpec = HighlighterSpec()
    same_questions: bool = True
    sampling: SamplingSpec = SamplingSpec()
    tasks: OneOrMore[TaskSpec]
    gate: Annotated[GateSpec | None, BeforeValidator(_gate)] = None
    export: OneOrMore[ExportSpec] = ()
    timeouts: Timeouts = Timeouts()
    deadline: Duration | None = None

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
        for model, sampling in product(
            self.models, [self.sampling, *(it.sampling for it in self.tasks)]
        ):
            model.check_sampling(sampling)
        addresses: dict[tuple[str, str], str] = {}
        for model, url in ((model, model.base_url) for model in self.models if model.base_url):
            if addresses.setdefault((model.model, model.revision or url_identity(url)), url) != url:
                alike = f"at revision {model.revision!r}" if model.revision else _ONLY_SECRETS
                raise ValueError(
                    f"two endpoints serve {model.model!r} {alike}, so they would share replies. "
                    "Give each its own `revision`."
                )
        return self

    @property
    def highlights(self) -> bool:
        return any(context.highlight for task in self.tasks for context in task.contexts)

    @property
    def scores_prompts(self) -> bool:
        return self._has_lm_eval or any(it.ranks for task in self.tasks for it in task.methods)

    @property
    def _has_lm_eval(self) -> bool:
        """Engines start before such a task is built, and so must allow for any of its requests."""
        return any(it.name.startswith(PREFIX) for task in self.tasks for it in task.benchmarks)

    @property
    def is_sampled(self) -> bool:
        """Whether any request may have a temperature, as those of lm-eval's tasks may."""
        return bool(self.sampling.temperature or self._has_lm_eval) or any(
            task.sampling.temperature
            or any(getattr(spec, "gen_kwargs", None) for spec in task.benchmarks)
            or task.repeats > 1
            or not all(method.sampling(Sampling(1)).greedy for method in task.methods)
            for task in self.tasks
        )

    @property
    def plugin_sources(self) -> set[PluginSource]:
        models = [
            it for it in (*self.models, self.judge, self.highlighter.scorer) if it != NO_JUDGE
        ]
        benchmarks = [spec.benchmark for task in self.tasks for spec in task.benchmarks]
        methods = [part for task in self.tasks for it in task.methods for part in it.parts]
        used: list[Any] = [*models, *benchmarks, *(it.scorer for it in benchmarks), *methods]
        return {it.plugin.source for it in used if it and it.plugin}

    def to_dict(self) -> dict[str, Any]:
        written = self.model_dump(mode="json", exclude_unset=True)
        for task, entry in zip(self.tasks, written["tasks"], strict=True):
            entry["benchmarks"] = [spec.to_dict() for spec in task.benchmarks]
            entry["methods"] = [method.to_dict() for method in task.methods]
        return written
