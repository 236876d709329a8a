"""Each engine's `engine_args`: which exist, and which of them can change a reply."""

import re
from collections.abc import Collection, Mapping
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ray_eval.core.errors import InputError, unknown
from ray_eval.core.generation import Sampling


class Arguments(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class TransformersArguments(Arguments):
    """Named as in vLLM, so that one job file serves both engines."""

    dtype: str = Field(default="auto", pattern="^(auto|float32|float16|bfloat16)$")
    max_model_len: int | None = Field(default=None, gt=0)
    max_num_seqs: int = Field(default=16, gt=0)
    tokenizer: str | None = None
    trust_remote_code: bool = False


class OpenAIArguments(Arguments):
    timeout: float = Field(default=600, gt=0)
    max_retries: int = Field(default=8, ge=0)
    extra_body: dict[str, Any] = {}


class SimulatedArguments(Arguments):
    # A judge's `reply` is 1 or 0.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    max_num_seqs: int = Field(default=64, gt=0)
    max_model_len: int = Field(default=8192, gt=0)
    tensor_parallel_size: int = Field(default=1, gt=0)
    median_tokens: int = Field(default=150, gt=0)
    seconds_per_token: float = Field(default=0.0005, ge=0)
    start_seconds: float = Field(default=0, ge=0)
    swap_seconds: float = Field(default=0, ge=0)
    reply: str | None = None
    fail_on: str | None = None
    die_on: str | None = None
    die_after: int | None = Field(default=None, ge=0)


_SCHEMAS: dict[str, type[Arguments]] = {
    "transformers": TransformersArguments,
    "openai": OpenAIArguments,
    "simulated": SimulatedArguments,
}

# These change how fast a reply comes. Any argument not listed is assumed to change the reply.
_INERT = {
    *("max_num_seqs", "max_num_batched_tokens", "gpu_memory_utilization", "kv_cache_memory_bytes"),
    *("enable_prefix_caching", "download_dir", "hf_token", "disable_log_stats"),
    *("timeout", "max_retries", "seconds_per_token", "start_seconds", "swap_seconds"),
    *("fail_on", "die_on", "die_after"),
    # Its content is in the key, and its address is not.
    "tokenizer",
}

_ARGUMENT_CLASS = re.compile(r"^class (?:Async)?EngineArgs\b.*\n((?:(?: .*)?\n)*)", re.MULTILINE)
_FIELD = re.compile(r"^    (\w+): ", re.MULTILINE)

_NOT_FOR_VLLM = {
    "model": "Set `model` on the model itself.",
    "revision": "Set `revision` on the model itself.",
    "data_parallel_size": "Set `replicas` on the model instead.",
    "distributed_executor_backend": "A replica's GPUs are on one node, in local processes.",
    "skip_tokenizer_init": "vLLM's tokenizer renders the prompts. Remove it.",
    # vLLM takes these, but only its `LLM` class and its server act on them.
    "override_generation_config": "It would be ignored. Put its values in `sampling`.",
    "reasoning_parser": "It would be ignored. Remove it, and name other tags in `reasoning_tags`.",
}
_SAMPLING = {field.name for field in fields(Sampling)}
# Lengths as vLLM's command line takes them.
_LENGTH = re.compile(r"(\d+(?:\.\d+)?)([kKmM]?)")
_SCALES = {"": 1, "k": 10**3, "K": 2**10, "m": 10**6, "M": 2**20}


def check_arguments(engine: str, args: Mapping[str, Any]) -> None:
    if misplaced := _SAMPLING.intersection(args):
        name = min(misplaced)
        raise InputError(f"engine_args.{name} would be ignored. Set `sampling.{name}`.")
    if engine == "vllm":
        _check_vllm(args)
        return
    schema = _SCHEMAS[engine]
    _check_names(engine, args, schema.model_fields)
    try:
        schema.model_validate(args)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"engine_args.{first['loc'][0]}: {first['msg']}.") from None


def reply_settings(args: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in args.items() if name not in _INERT}


def parallel_size(args: Mapping[str, Any]) -> int:
    """Return the number of devices that one replica spans."""
    size = 1
    for name in ("tensor_parallel_size", "pipeline_parallel_size", "prefill_context_parallel_size"):
        value = args.get(name, 1)
        if type(value) is not int or value < 1:
            raise InputError(f"engine_args.{name} is {value!r}. Write a whole number from 1.")
        size *= value
    return size


def set_window(args: Mapping[str, Any]) -> int:
    """`max_model_len` as a number. -1 is as much of the model's window as fits in the GPU."""
    given = str(args.get("max_model_len") or "auto")
    if given.lower() in ("auto", "-1"):
        return -1
    if not (length := _LENGTH.fullmatch(given)):
        raise InputError(f"engine_args.max_model_len is {given!r}. Write 8192, 8K or auto.")
    return int(float(length[1]) * _SCALES[length[2]])


def _check_vllm(args: Mapping[str, Any]) -> None:
    for name, remedy in _NOT_FOR_VLLM.items():
        if name in args:
            raise InputError(f"engine_args.{name} cannot be set. {remedy}")
    if args.get("generation_config", "vllm") != "vllm":
        raise InputError(
            "engine_args.generation_config would be ignored. Put its values in `sampling`."
        )
    set_window(args)
    if known := _vllm_names():
        _check_names("vllm", args, known)


def _check_names(engine: str, args: Mapping[str, Any], known: Collection[str]) -> None:
    for name in args:
        if name not in known:
            raise InputError(f"engine_args: {unknown(f'{engine} argument', name, known)}")


def _vllm_names() -> list[str]:
    """Read from vLLM's source, since importing it takes many seconds. Empty if it is not here."""
    spec = find_spec("vllm")
    source = Path(spec.origin).parent / "engine/arg_utils.py" if spec and spec.origin else None
    if source is None or not source.is_file():
        return []
    # `ast` is avoided, since in Python 3.11 it can fail while another thread uses it.
    bodies = _ARGUMENT_CLASS.findall(source.read_text(encoding="utf-8"))
    return [name for body in bodies for name in _FIELD.findall(body)]
