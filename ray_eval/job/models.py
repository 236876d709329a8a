"""Resolves a job's models, and refuses any that could not run, before one is loaded."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from ray_eval.core.errors import InputError, RayEvalError
from ray_eval.core.identity import model_key
from ray_eval.core.secrets import read_secret, url_identity
from ray_eval.engines import checkpoints
from ray_eval.engines.adapters import lora_rank
from ray_eval.engines.arguments import check_arguments, reply_settings
from ray_eval.engines.base import Endpoint, EngineConfig
from ray_eval.engines.checkpoints import Checkpoint
from ray_eval.engines.plugin import check_plugin_arguments
from ray_eval.engines.requirements import Software, missing_extra
from ray_eval.job.placement import Capacity, choose_engine, choose_gpus
from ray_eval.job.schema import ModelSpec

# The client insists on a key, though a local server may want none.
_NO_KEY = "no-api-key-set"


@dataclass(frozen=True)
class Located:
    """A model that is known to exist."""

    spec: ModelSpec
    weights: Checkpoint | None = None
    tokenizer: Checkpoint | None = None
    endpoint: Endpoint | None = None
    adapter: Checkpoint | None = None
    lora_rank: int = 0


@dataclass(frozen=True)
class Model:
    """A model with its engine and its place on the cluster chosen."""

    spec: ModelSpec
    config: EngineConfig
    key: str

    @property
    def name(self) -> str:
        return self.spec.label

    @property
    def is_pinned(self) -> bool:
        """Whether its key means the same model tomorrow. A name alone does not."""
        return not (self.config.endpoint or self.config.plugin) or self.spec.revision is not None


def locate(spec: ModelSpec) -> Located:
    """The checks that need no cluster."""
    with about(spec):
        if spec.plugin:
            check_plugin_arguments(spec.plugin, spec.engine_args)
            return Located(spec)
        if spec.engine != "auto":
            check_arguments(spec.engine, spec.engine_args)
        if spec.engine == "simulated":
            return Located(spec)
        if spec.engine == "openai":
            return Located(spec, endpoint=_endpoint(spec))
        find = partial(checkpoints.find, token=spec.engine_args.get("hf_token"))
        tokenizer = spec.engine_args.get("tokenizer")
        if tokenizer:
            revision = spec.engine_args.get("tokenizer_revision")
            tokenizer = find(str(tokenizer), revision, needs="tokenizer_config.json")
        found = Located(spec, find(spec.model, spec.revision), tokenizer)
        if not spec.adapter:
            return found
        adapter = find(spec.adapter, needs=checkpoints.ADAPTER_CONFIG)
        return replace(found, adapter=adapter, lora_rank=lora_rank(adapter))


def place(found: Located, capacity: Capacity, software: Software | None) -> Model:
    """`software` is that of a node that engines run on. None if no such node is up yet."""
    spec = found.spec
    with about(spec):
        engine = choose_engine(spec, capacity)
        if spec.engine == "auto":
            check_arguments(engine, spec.engine_args)
        if spec.adapter and engine != "vllm":
            raise InputError("`adapter` needs vLLM. Set `engine: vllm`, or merge it into its base.")
        if software and engine != "openai" and engine in software.missing:
            raise InputError(software.missing[engine])
        gpus = choose_gpus(spec, engine, capacity, software)
        if spec.batch_invariant and not (engine == "vllm" and gpus):
            raise InputError("`batch_invariant` needs vLLM on a GPU. Add one, or remove the key.")
    config = EngineConfig(
        engine,
        spec.model,
        spec.engine_args,
        gpus,
        found.weights,
        found.tokenizer,
        found.endpoint,
        spec.chat_template,
        found.adapter,
        found.lora_rank,
        spec.chat_template_kwargs,
        spec.batch_invariant,
        spec.plugin,
    )
    return Model(spec, config, _key(spec, config))


def check_endpoint(model: Model | None) -> None:
    if model and model.config.endpoint:
        from ray_eval.engines.openai import check  # an extra

        with about(model.spec):
            check(model.config)


def _key(spec: ModelSpec, config: EngineConfig) -> str:
    if config.plugin:
        named = (spec.model, spec.revision, config.plugin.origin.key)
        return model_key(config.engine, named, config.args)
    switches = {
        "chat_template_kwargs": config.chat_template_kwargs,
        "batch_invariant": config.batch_invariant,
    }
    settings = reply_settings(config.args) | {name: it for name, it in switches.items() if it}
    if config.weights is None:
        # Two servers often use one name. Without a revision, only the address tells them apart.
        default = os.environ.get("OPENAI_BASE_URL", "") if config.endpoint else ""
        version = spec.revision or url_identity(spec.base_url or default)
        return model_key(config.engine, (spec.model, version), settings)
    files = [source.fingerprint for source in (config.weights, config.tokenizer) if source]
    bare = {} if config.chat_template else {"chat_template": False}
    adapted = {"adapter": config.adapter.fingerprint} if config.adapter else {}
    return model_key(config.engine, files, settings | bare | adapted | {"on_gpu": config.gpus > 0})


def _endpoint(spec: ModelSpec) -> Endpoint:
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
    return Endpoint(spec.base_url, key, spec.concurrency)


@contextmanager
def about(spec: ModelSpec) -> Iterator[None]:
    """Puts the model's name before any error."""
    try:
        yield
    except RayEvalError as error:
        raise type(error)(f"model {spec.label}: {error}") from error
