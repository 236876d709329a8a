"""Resolves a job's models, and chooses each one's engine and GPUs, before any is loaded."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from ray_eval.config.job import ModelSpec
from ray_eval.core.errors import InputError, RayEvalError
from ray_eval.core.generation import Runtime, Sampling
from ray_eval.core.keys import digest, model_key
from ray_eval.core.secrets import hidden_in_path, read_secret, secrets_in, url_identity
from ray_eval.engines import checkpoints
from ray_eval.engines.arguments import check_arguments, parallel_size, reply_settings
from ray_eval.engines.base import Endpoint, EngineConfig, Software, missing_extra
from ray_eval.engines.inspection import find_chat_format, lora_rank
from ray_eval.engines.plugin import check_plugin_arguments

# On a GPU, starting vLLM takes about as long as generating this many tokens.
_TOKENS_PER_START = 1_000_000
# A guess at a reply's length, until the model's own pace has been measured.
TYPICAL_REPLY = 400
# Long replies fill a GPU's memory at about this many, however many slots it has.
_LEAST_BATCH = 128


@dataclass(frozen=True)
class Capacity:
    """The cluster at its largest."""

    # GPUs on each node that has any, be it up or one that the autoscaler may add.
    nodes: tuple[float, ...]
    # An autoscaler is at work whose limits cannot be read.
    open_ended: bool = False
    # The job runs in one process, where a model has one replica whatever it asks for.
    local: bool = False

    @property
    def gpus(self) -> float:
        return math.inf if self.open_ended else sum(self.nodes)

    def replicas(self, gpus: float) -> float:
        """Count the replicas of that size that fit. A fraction of a GPU cannot span two."""
        if self.open_ended:
            return math.inf
        if gpus < 1:
            return sum(self.nodes) * math.floor(round(1 / gpus, 6))
        return sum(node // gpus for node in self.nodes)


def choose_engine(model: ModelSpec, capacity: Capacity) -> str:
    if model.engine != "auto":
        return model.engine
    return "vllm" if capacity.gpus and model.gpus != 0 else "transformers"


def choose_gpus(
    model: ModelSpec, engine: str, capacity: Capacity, software: Software | None
) -> float:
    """Return each replica's GPUs, and refuse what would otherwise wait for ever."""
    gpus = (model.gpus or 0) if model.plugin else model.gpus
    size = math.ceil(gpus or 0) if model.plugin else parallel_size(model.engine_args)
    if gpus is None:
        cpus_will_do = engine != "vllm" or bool(software and software.vllm_runs_on_cpus)
        on_cpus = engine == "openai" or (cpus_will_do and size == 1 and not capacity.gpus)
        gpus = 0 if on_cpus else size
    if (gpus and math.ceil(gpus) != size) or (gpus > 1 and gpus != size):
        raise InputError(
            f"`gpus` is {gpus:g}, but a replica spans {size}. Remove `gpus` and set "
            "engine_args.tensor_parallel_size; below 1, `gpus` shares one GPU."
        )
    if gpus:
        _check_fit(gpus, 1 if capacity.local else model.replicas or 1, capacity)
    return gpus


def starts_in(tokens: float) -> float:
    """Return the time that so many tokens take, as a multiple of one engine start."""
    return tokens / _TOKENS_PER_START


def least_batch(slots: int) -> int:
    """Return the fewest samples that are worth a replica of their own."""
    return min(slots, _LEAST_BATCH)


def worthwhile_replicas(starts: float, samples: int, slots: int) -> int:
    """Count the replicas that can each have a batch, and generate for as long as a start takes.

    `starts` is the remaining work on one replica, as a multiple of one start.
    """
    return max(1, min(math.floor(starts), samples // least_batch(slots)))


def _check_fit(gpus: float, replicas: int, capacity: Capacity) -> None:
    fit = capacity.replicas(gpus)
    if capacity.local and not fit:
        raise InputError(
            f"a replica needs {gpus:g} GPU(s), and this machine has {capacity.gpus:g}. Drop "
            "--local and submit the job to a cluster, or use a model or an engine that fits here."
        )
    if not capacity.gpus:
        raise InputError(
            f"a replica needs {gpus:g} GPU(s), and the cluster has none and cannot add any. "
            "Submit the job to a cluster with GPUs, or use `engine: transformers`."
        )
    if not fit:
        raise InputError(
            f"a replica needs {gpus:g} GPUs on one node, and the cluster's largest has "
            f"{max(capacity.nodes):g}. Lower tensor_parallel_size, or use larger nodes."
        )
    if fit < replicas:
        raise InputError(
            f"{replicas} replicas of {gpus:g} GPU(s) each do not fit: the cluster has at most "
            f"{capacity.gpus:g} GPUs, which hold {fit:g}. Lower `replicas`, or add GPUs."
        )


# A model that is not pinned is taken to stay the same for this long.
FRESH_HOURS = 12
# The client insists on a key, though a local server may want none.
_NO_KEY = "no-api-key-set"


@dataclass(frozen=True)
class ResolvedModel:
    """A model that is known to exist."""

    spec: ModelSpec
    # Its engine may still be `auto`, and it has no GPUs yet.
    config: EngineConfig


@dataclass(frozen=True)
class PlacedModel:
    """A model with its engine and its place on the cluster chosen."""

    spec: ModelSpec
    config: EngineConfig
    key: str
    # What tells the model of a judge that is not pinned from another of the same name.
    snapshot: str = ""

    @property
    def name(self) -> str:
        return self.spec.label

    @property
    def is_pinned(self) -> bool:
        """Whether its key means the same model tomorrow. A name alone does not."""
        return not (self.config.endpoint or self.config.plugin) or self.spec.revision is not None

    @property
    def lacks_template(self) -> bool:
        """Whether it gets plain text without the job's having asked for that."""
        return self.config.chat_template and self.config.chat_format.source == "none"

    @property
    def is_templated(self) -> bool:
        return self.config.chat_template and not self.lacks_template


def resolve_model(
    spec: ModelSpec, role: str = "", *, scores_prompts: bool = False, is_sampled: bool = False
) -> ResolvedModel:
    """Find the model, with all the checks that need no cluster.

    A `role`, such as "judge ", goes before the name, since the job may also evaluate this model.
    """
    name = spec.name
    spec = spec.model_copy(update={"name": role + spec.label}) if role else spec
    config = EngineConfig(
        spec.engine,
        spec.model,
        spec.engine_args,
        chat_template=spec.chat_template,
        chat_template_kwargs=spec.chat_template_kwargs,
        batch_invariant=spec.batch_invariant,
        plugin=spec.plugin,
        reasoning_tags=spec.reasoning_tags,
        scores_prompts=scores_prompts,
        is_sampled=is_sampled or bool(spec.sampling.temperature),
    )
    with naming_model(spec):
        if spec.plugin:
            check_plugin_arguments(spec.plugin, spec.engine_args)
        elif spec.engine != "auto":
            check_arguments(spec.engine, spec.engine_args)
        if spec.engine == "openai":
            config = replace(config, endpoint=_endpoint(spec, name))
        elif not spec.plugin and spec.engine != "simulated":
            config = _with_checkpoints(spec, config)
    return ResolvedModel(spec, config)


def _with_checkpoints(spec: ModelSpec, config: EngineConfig) -> EngineConfig:
    find = partial(checkpoints.find, token=spec.engine_args.get("hf_token"))
    if tokenizer := spec.engine_args.get("tokenizer"):
        revision = spec.engine_args.get("tokenizer_revision")
        tokenizer = find(str(tokenizer), revision, needs="tokenizer_config.json")
    weights = find(spec.model, spec.revision)
    chat_format = find_chat_format(weights, tokenizer, spec.engine_args)
    chat_format.check_variables(spec.chat_template_kwargs)
    config = replace(config, weights=weights, tokenizer=tokenizer, chat_format=chat_format)
    adapter = find(spec.adapter, needs=checkpoints.ADAPTER_CONFIG) if spec.adapter else None
    return replace(config, adapter=adapter, lora_rank=lora_rank(adapter)) if adapter else config


def place_model(found: ResolvedModel, capacity: Capacity, software: Software | None) -> PlacedModel:
    """`software` is that of a node that engines run on. None if no such node is up yet."""
    spec = found.spec
    with naming_model(spec):
        engine = choose_engine(spec, capacity)
        if spec.engine == "auto":
            check_arguments(engine, spec.engine_args)
        if spec.adapter and engine != "vllm":
            raise InputError("`adapter` needs vLLM. Set `engine: vllm`, or merge it into its base.")
        if engine != "vllm" and spec.chat_template and found.config.chat_format.source == "vllm":
            raise InputError(
                "its chat format is in vLLM's code. Set `engine: vllm`, or `chat_template: false`."
            )
        if software and engine != "openai" and engine in software.missing:
            raise InputError(software.missing[engine])
        gpus = choose_gpus(spec, engine, capacity, software)
        if spec.batch_invariant and not (engine == "vllm" and gpus):
            raise InputError("`batch_invariant` needs vLLM on a GPU. Add one, or remove the key.")
    config = replace(found.config, engine=engine, gpus=gpus)
    return PlacedModel(spec, config, _key(spec, config))


def plain_text_warnings(models: Iterable[PlacedModel | None]) -> Iterator[str]:
    for model in models:
        if model and model.lacks_template:
            yield (
                f"{model.name} has no chat template, and gets plain text. If it is a base model, "
                "set `chat_template: false`; if not, save the template with its tokenizer."
            )


def check_endpoint(model: PlacedModel, samplings: Iterable[Sampling]) -> str:
    """Try the model's endpoint, and return the dated snapshot that it names, if any."""
    if not (model.config.endpoint and (samplings := set(samplings))):
        return ""
    from ray_eval.engines.openai import check  # an extra

    with naming_model(model.spec):
        return check(model.config, samplings, model.spec.system)


def _key(spec: ModelSpec, config: EngineConfig) -> str:
    # Each is left out while it is not set, so that older keys stay as they are.
    switches = {
        "system": spec.system,
        "reasoning_tags": spec.reasoning_tags,
        "chat_format": config.chat_template and config.chat_format.key,
        "chat_template_kwargs": config.chat_template_kwargs,
        "batch_invariant": config.batch_invariant,
    }
    switched = {name: it for name, it in switches.items() if it}
    if config.plugin:
        named = (spec.model, spec.revision, config.plugin.source.key)
        # Apart from its arguments, since one of those may be named `system` too.
        return model_key(config.engine, (*named, switched) if switched else named, config.args)
    settings = reply_settings(config.args) | switched
    if config.weights is None:
        # Two servers often use one name. Without a revision, only the address tells them apart.
        version = spec.revision or (_address(spec) if config.endpoint else "")
        return model_key(config.engine, (spec.model, version), settings)
    files = [source.fingerprint for source in (config.weights, config.tokenizer) if source]
    bare = {} if config.chat_template else {"chat_template": False}
    adapted = {"adapter": config.adapter.fingerprint} if config.adapter else {}
    return model_key(config.engine, files, settings | bare | adapted | {"on_gpu": config.gpus > 0})


def _address(spec: ModelSpec) -> str:
    return url_identity(spec.base_url or os.environ.get("OPENAI_BASE_URL", ""))


def _endpoint(spec: ModelSpec, given_name: str) -> Endpoint:
    # The driver's node is where this engine runs.
    if problem := missing_extra("openai"):
        raise InputError(problem)
    # OpenAI's key goes to another address only if the job says so.
    variable = spec.api_key_env or (None if spec.base_url else "OPENAI_API_KEY")
    key = read_secret(variable) if variable else _NO_KEY
    if not key:
        # What stands in `api_key_env` may be the key itself.
        name = variable if variable and variable.isupper() else "the variable in `api_key_env`"
        raise InputError(f"{name} is not set. Set it to the API key where the driver runs.")
    secrets = tuple(secrets_in([spec.base_url, spec.engine_args]))
    runtime = Runtime(spec.engine, server=digest(_address(spec)), name=given_name)
    hidden = hidden_in_path(spec.base_url or "")
    return Endpoint(spec.base_url, key, spec.concurrency, secrets, hidden, runtime)


@contextmanager
def naming_model(spec: ModelSpec) -> Iterator[None]:
    """Put the model's name before any error."""
    try:
        yield
    except RayEvalError as error:
        raise type(error)(f"model {spec.label}: {error}") from error
