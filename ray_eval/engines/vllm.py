"""vLLM's asynchronous engine, in this process and its children."""

import asyncio
import itertools
import multiprocessing
import os
import re
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, aclosing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import psutil
import torch
import vllm
from filelock import FileLock
from vllm import AsyncEngineArgs, SamplingParams
from vllm.inputs import tokens_input
from vllm.lora.request import LoRARequest
from vllm.platforms import current_platform
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.async_llm import AsyncLLM

from ray_eval.core.errors import InfrastructureError, InputError, explain
from ray_eval.core.generation import Prompt, Reply, Sampling, Token
from ray_eval.core.identity import digest
from ray_eval.engines.alias import aliased
from ray_eval.engines.arguments import parallel_size
from ray_eval.engines.base import EngineConfig, EngineDiedError
from ray_eval.engines.checkpoints import Checkpoint, download, fetch
from ray_eval.engines.makeup import Makeup, makeup_of
from ray_eval.engines.tokens import Completion, Tokenizer, load_tokenizer
from ray_eval.engines.windows import windowed_logprobs

# The share of its part of a GPU that a replica may fill.
_MEMORY_USE = 0.9
_LOGGED_ERROR = re.compile(r"\b\w+(?:Error|Exception): .+")
_PROBES = ("The sum of 17 and 25 is", "def greet(name):  # Xin chào, 世界")
_PROBE_TOKENS = 12
_EXIT_SECONDS = 10


class Vllm:
    def __init__(self, llm: Any, tokenizer: Tokenizer, config: EngineConfig) -> None:
        self._llm = llm
        self._tokenizer = tokenizer
        self._weights = config.weights
        self._adapter: Any = None
        self._adapter_ids = itertools.count(1)
        # Keeps one model from the prefixes that were cached for another.
        self._salt = uuid.uuid4().hex
        self.about = {"architecture": str(llm.model_config.architecture), **_platform()}
        self._window: int = llm.model_config.max_model_len
        self.slots: int = llm.vllm_config.scheduler_config.max_num_seqs

    async def generate(self, prompt: Prompt, sampling: Sampling) -> Reply:
        completion = Completion.begin(self._tokenizer, prompt, sampling, self._window)
        if completion.too_long:
            return completion.reply("too_long")
        with self._watched():
            return await self._complete(completion)

    async def logprobs(self, prefix: str, text: str, *, whole: bool = False) -> list[Token]:
        with self._watched():
            return await windowed_logprobs(
                self._tokenizer, self._window, prefix, text, self._score, whole=whole
            )

    async def close(self) -> None:
        await asyncio.to_thread(_shut_down, self._llm)

    def makeup(self, config: EngineConfig) -> Makeup | None:
        assert config.weights
        return makeup_of(download(config.weights, config.args))

    async def swap(self, config: EngineConfig) -> None:
        assert config.weights
        assert self._weights
        self._tokenizer = self._tokenizer.given(config.chat_template_kwargs)
        if config.weights.fingerprint != self._weights.fingerprint:
            folder = await asyncio.to_thread(download, config.weights, config.args)
            await self._llm.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})
        self._weights, self._adapter, self._salt = config.weights, None, uuid.uuid4().hex
        if config.adapter:
            await self._adapt(config.adapter, config.args)

    async def probe(self) -> object:
        # Prompts and new tokens go through different kernels, so both are looked at.
        parameters = SamplingParams(
            max_tokens=_PROBE_TOKENS,
            temperature=0,
            ignore_eos=True,
            logprobs=5,
            prompt_logprobs=0,
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        found = []
        # One at a time, since a batch's size can change the last digits.
        for text in _PROBES:
            [output] = [it async for it in self._ask(self._tokenizer.encode(text), parameters)]
            steps = [*output.prompt_logprobs[1:], *output.outputs[0].logprobs]
            found += [{id_: it.logprob for id_, it in step.items()} for step in steps]
        return found

    async def _adapt(self, adapter: Checkpoint, args: Mapping[str, Any]) -> None:
        folder, base = await asyncio.to_thread(download, adapter, args), await self.probe()
        number = next(self._adapter_ids)
        self._adapter = LoRARequest(f"adapter-{number}", number, str(folder))
        # A request would load it too, but a fault in it would then kill the engine.
        await self._llm.add_lora(self._adapter)
        # vLLM passes in silence over tensors whose names it does not find in the model.
        if await self.probe() == base:
            raise InputError(
                f"{adapter.address} changes nothing in its base: it is untrained, or its tensors "
                "are named for another model. Check `model`, or merge the adapter into its base."
            )

    def _ask(self, ids: list[int], parameters: Any) -> Any:
        prompt = tokens_input(ids, cache_salt=self._salt)
        return self._llm.generate(prompt, parameters, uuid.uuid4().hex, lora_request=self._adapter)

    @contextmanager
    def _watched(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._llm.errored:
                raise EngineDiedError(f"vLLM died: {_root_cause(error)}") from error
            raise

    async def _score(self, ids: list[int]) -> list[float]:
        parameters = SamplingParams(
            max_tokens=1,
            temperature=0,
            prompt_logprobs=0,
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        [output] = [output async for output in self._ask(ids, parameters)]
        pairs = zip(ids[1:], output.prompt_logprobs[1:], strict=True)
        return [candidates[id_].logprob for id_, candidates in pairs]

    async def _complete(self, completion: Completion) -> Reply:
        sampling = completion.sampling
        # vLLM's own stop strings would fire inside reasoning, so the tokens are watched here.
        parameters = SamplingParams(
            max_tokens=completion.room,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            seed=None if sampling.greedy else sampling.seed,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA if sampling.stop else RequestOutputKind.FINAL_ONLY,
        )
        finish = None
        # Closing the stream early aborts the request.
        async with aclosing(self._ask(completion.prompt, parameters)) as outputs:
            async for output in outputs:
                stopped = completion.extend(output.outputs[0].token_ids)
                finish = "stop" if stopped else output.outputs[0].finish_reason
                if stopped:
                    break
        if finish not in ("stop", "length"):
            raise InfrastructureError(f"vLLM ended the request with {finish!r}.")
        return completion.reply("stop" if finish == "stop" else "length")


def start(config: EngineConfig) -> Vllm:
    """With room for an adapter, which `swap` then puts in."""
    assert config.weights
    args = {"disable_log_stats": True, **config.args}
    args |= {"revision": config.weights.revision}
    if config.adapter:
        args |= {"enable_lora": True, "max_lora_rank": config.lora_rank}
    if config.tokenizer:
        args |= {
            "tokenizer": fetch(config.tokenizer),
            "tokenizer_revision": config.tokenizer.revision,
        }
    if parallel_size(args) > 1:
        # Inside an actor vLLM would ask Ray for GPUs of its own, on top of this actor's.
        args["distributed_executor_backend"] = "mp"
    if 0 < config.gpus < 1:
        args.setdefault("gpu_memory_utilization", _MEMORY_USE * config.gpus)
    tokenizer = load_tokenizer(config)
    source = fetch(config.weights)
    alias = nullcontext(source) if config.weights.on_hub else aliased(Path(source))
    try:
        with _turn_to_start(config.gpus), alias as model:
            llm = AsyncLLM.from_engine_args(AsyncEngineArgs(model=str(model), **args))
    except RuntimeError as error:
        raise InfrastructureError(f"vLLM did not start: {_root_cause(error)}") from error
    return Vllm(llm, tokenizer, config)


def _shut_down(llm: Any) -> None:
    """vLLM kills its processes, but does not wait for them to let go of the GPU."""
    cores, this = multiprocessing.active_children(), psutil.Process()
    workers = set(this.children(recursive=True)) - set(this.children())
    llm.shutdown()
    for core in cores:
        core.join(_EXIT_SECONDS)
    psutil.wait_procs(workers, _EXIT_SECONDS)


def _platform() -> dict[str, str]:
    device = current_platform.get_device_name()
    if current_platform.is_cpu():
        device += f" {torch.backends.cpu.get_cpu_capability()}"
    return {"vllm": vllm.__version__, "torch": torch.__version__, "device": device}


def _turn_to_start(gpus: float) -> AbstractContextManager[object]:
    """Engines that start together on one GPU count each other's memory as their own."""
    if not 0 < gpus < 1:
        return nullcontext()
    gpu = digest(os.getuid(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    return FileLock(Path(tempfile.gettempdir()) / f"ray_eval-gpu-{gpu}.lock")


def _root_cause(error: Exception) -> str:
    """vLLM's exceptions only say to see above: the cause is in what its child process logged."""
    for stream in (Path("/proc/self/fd/1"), Path("/proc/self/fd/2")):
        if stream.is_file():
            log = stream.read_text(errors="replace")
            logged = [line for line in log.splitlines() if " ERROR " in line]
            if causes := _LOGGED_ERROR.findall("\n".join(logged)):
                return f"{causes[0]} (log: {stream.resolve()})"
    return explain(error)
