"""The arguments that vLLM is started with, and the start and end of its processes."""

import itertools
import multiprocessing
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import psutil
import torch
import vllm
from filelock import FileLock, Timeout
from vllm import AsyncEngineArgs
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext
from vllm.v1.engine.async_llm import AsyncLLM

from ray_eval.core.errors import InfrastructureError, explain
from ray_eval.core.keys import digest
from ray_eval.engines.arguments import parallel_size, set_window
from ray_eval.engines.base import EngineConfig
from ray_eval.engines.checkpoints import fetch
from ray_eval.engines.compile_cache import kept_in
from ray_eval.engines.inspection import settings_key
from ray_eval.store import local_cache, open_store, published

# vLLM sizes its batches for the GPU only if it is told what it is used for.
USAGE = UsageContext.LLM_CLASS
# The share of its part of a GPU that a replica may fill.
_MEMORY_USE = 0.9
# Replies come back in pieces, to show progress. One token a piece would keep a core busy.
_TOKENS_A_PIECE = 16
# vLLM's older model runner makes the logits of a prompt's whole step at once, outside the memory
# that it has planned for: 10 GB for 16,384 tokens of a vocabulary of 152,000.
_SCORED_TOKENS_A_STEP = 2048
_LOGGED_ERROR = re.compile(r"\b\w+(?:Error|Exception): .+")
_OWN_STREAMS = (Path("/proc/self/fd/1"), Path("/proc/self/fd/2"))
_EXIT_SECONDS = 10
_CACHE_ROOT = "VLLM_CACHE_ROOT"


def engine_arguments(config: EngineConfig, model: str) -> Any:
    """`model` is the path or hub id that vLLM is to load."""
    assert config.weights
    args = {
        "disable_log_stats": True,
        "stream_interval": _TOKENS_A_PIECE,
        "tokenizer_mode": config.chat_format.tokenizer_mode,
        **config.args,
        "model": model,
        "revision": config.weights.revision,
        "max_model_len": set_window(config.args),
    }
    if config.adapter:
        args |= {"enable_lora": True, "max_lora_rank": config.lora_rank}
    if config.tokenizer:
        args |= {
            "tokenizer": fetch(config.tokenizer, weights=False),
            "tokenizer_revision": config.tokenizer.revision,
        }
    if parallel_size(args) > 1:
        # Inside an actor vLLM would ask Ray for GPUs of its own, on top of this actor's.
        args["distributed_executor_backend"] = "mp"
    if 0 < config.gpus < 1:
        args.setdefault("gpu_memory_utilization", _MEMORY_USE * config.gpus)
    if config.is_sampled and not config.gpus:
        # The CPU build dies on a request with a seed if its prompt is split over two steps.
        args |= {"enable_chunked_prefill": False, "max_num_batched_tokens": None}
    if config.scores_prompts and args.get("max_num_batched_tokens") is None:
        planned = AsyncEngineArgs(**args).create_engine_config(USAGE)
        steps = planned.scheduler_config
        # From 0.35 there is only the newer runner, and no such property.
        if steps.enable_chunked_prefill and not getattr(planned, "use_v2_model_runner", True):
            most = max(_SCORED_TOKENS_A_STEP, steps.max_num_seqs)
            args["max_num_batched_tokens"] = min(steps.max_num_batched_tokens, most)
    return AsyncEngineArgs(**args)


def launch(config: EngineConfig, model: str, log: "Log") -> Any:
    try:
        with _compile_cache(config, model):
            arguments = engine_arguments(config, model)
            with _turn_on_gpu(config.gpus):
                return AsyncLLM.from_engine_args(arguments, usage_context=USAGE)
    except RuntimeError as error:
        raise InfrastructureError(f"vLLM did not start: {log.root_cause(error)}") from error


def platform() -> dict[str, str]:
    device = current_platform.get_device_name()
    if current_platform.is_cpu():
        device += f" {torch.backends.cpu.get_cpu_capability()}"
    return {"vllm": vllm.__version__, "torch": torch.__version__, "device": device}


@contextmanager
def _compile_cache(config: EngineConfig, model: str) -> Iterator[None]:
    """Give the start a cache of its own kind from the store, unless the user has chosen one."""
    if _CACHE_ROOT in os.environ or config.args.get("enforce_eager") or not config.store:
        yield
        return
    settings = config.args, config.lora_rank, config.batch_invariant, config.scores_prompts
    with _claimed("compiled", digest(platform(), model, *settings)) as folder:
        os.environ[_CACHE_ROOT] = str(folder)
        try:
            with kept_in(open_store(config.store), folder):
                yield
        finally:
            del os.environ[_CACHE_ROOT]


def shut_down(llm: Any, gpus: float) -> None:
    """vLLM kills its processes, but does not wait for them to let go of the GPU."""
    cores = multiprocessing.active_children()
    # Other grandchildren are spared, since a local run's scorers have children too.
    workers: list[psutil.Process] = []
    for core in cores:
        with suppress(psutil.NoSuchProcess):
            workers += psutil.Process(core.pid).children(recursive=True)
    with _turn_on_gpu(gpus):
        llm.shutdown()
        # vLLM would do it again as Python exits, and print a traceback after the run's last line.
        llm.shutdown = lambda: None
        for core in cores:
            core.join(_EXIT_SECONDS)
        psutil.wait_procs(workers, _EXIT_SECONDS)


def _turn_on_gpu(gpus: float) -> AbstractContextManager[object]:
    """A starting engine measures the GPU's free memory, and fails if a neighbour changes it."""
    if not 0 < gpus < 1:
        return nullcontext()
    gpu = digest(os.getuid(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    return FileLock(Path(tempfile.gettempdir()) / f"ray_eval-gpu-{gpu}.lock")


class Log:
    """What this process and its children write from now on, where that goes to files."""

    def __init__(self, streams: Sequence[Path] = _OWN_STREAMS) -> None:
        self._starts = {it: it.stat().st_size for it in streams if it.is_file()}

    def root_cause(self, error: Exception) -> str:
        """vLLM's exceptions only say to see above: the cause is in what its child has logged."""
        for stream, start in self._starts.items():
            lines = stream.read_bytes()[start:].decode(errors="replace").splitlines()
            if causes := _LOGGED_ERROR.findall("\n".join(it for it in lines if " ERROR " in it)):
                return f"{causes[0]} (log: {stream.resolve()})"
        return explain(error)


# The number of the path of each name that this process has last claimed.
_last_claimed: dict[str, int] = {}


@contextmanager
def _claimed(kind: str, name: str) -> Iterator[Path]:
    """Give a path in this machine's cache that no other starting engine has.

    A replica keeps to its own, so that the fresh engine of a trial has the very code of the engine
    that it is compared with.
    """
    with ExitStack() as held:
        for number in itertools.chain([_last_claimed.get(name, 0)], itertools.count()):
            path = local_cache() / kind / f"{name}-{number}"
            with suppress(Timeout):
                held.enter_context(FileLock(path.with_suffix(".lock"), timeout=0))
                break
        _last_claimed[name] = number
        yield path


@contextmanager
def aliased(folder: Path) -> Iterator[Path]:
    """Give a link to the folder that all checkpoints of its architecture share during a start.

    vLLM files what it compiles under a hash that includes the model's path, and so would compile
    anew for every checkpoint. All else that it hashes stays, so it still decides what is shared.
    """
    # Libraries remember what they have read by its path, so only the weights' values may differ.
    name = digest(settings_key(folder), sorted(it.name for it in folder.glob("*.safetensors")))
    with _claimed("aliases", name) as link:
        with published(link) as draft:
            draft.symlink_to(folder)
        yield link
        if link.readlink() != folder:
            raise InfrastructureError(
                f"another machine changed {link} while the engine read it. Set RAY_EVAL_CACHE to "
                "a folder on each node's own disk."
            )
