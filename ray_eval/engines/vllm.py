"""vLLM's asynchronous engine, in this process and its children."""

import asyncio
import os
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, aclosing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from filelock import FileLock
from vllm import AsyncEngineArgs, SamplingParams
from vllm.inputs import tokens_input
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.async_llm import AsyncLLM

from ray_eval.core.errors import InfrastructureError, explain
from ray_eval.core.generation import Prompt, Reply, Sampling, Token
from ray_eval.core.identity import digest
from ray_eval.engines.arguments import parallel_size
from ray_eval.engines.base import EngineConfig, EngineDiedError
from ray_eval.engines.checkpoints import fetch
from ray_eval.engines.tokens import Completion, Tokenizer, load_tokenizer
from ray_eval.engines.windows import windowed_logprobs

# The share of its part of a GPU that a replica may fill.
_MEMORY_USE = 0.9
_LOGGED_ERROR = re.compile(r"\b\w+(?:Error|Exception): .+")


class Vllm:
    def __init__(self, llm: Any, tokenizer: Tokenizer) -> None:
        self._llm = llm
        self._tokenizer = tokenizer
        self._window: int = llm.model_config.max_model_len
        self.slots: int = llm.vllm_config.scheduler_config.max_num_seqs

    async def generate(self, prompt: Prompt, sampling: Sampling) -> Reply:
        completion = Completion.begin(self._tokenizer, prompt, sampling, self._window)
        if completion.too_long:
            return completion.reply("too_long")
        with self._watched():
            return await self._complete(completion)

    async def logprobs(self, prefix: str, text: str) -> list[Token]:
        with self._watched():
            return await windowed_logprobs(self._tokenizer, self._window, prefix, text, self._score)

    async def close(self) -> None:
        await asyncio.to_thread(self._llm.shutdown)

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
        request = self._llm.generate(tokens_input(ids), parameters, uuid.uuid4().hex)
        [output] = [output async for output in request]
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
        request = self._llm.generate(tokens_input(completion.prompt), parameters, uuid.uuid4().hex)
        finish = None
        # Closing the stream early aborts the request.
        async with aclosing(request) as outputs:
            async for output in outputs:
                stopped = completion.extend(output.outputs[0].token_ids)
                finish = "stop" if stopped else output.outputs[0].finish_reason
                if stopped:
                    break
        if finish not in ("stop", "length"):
            raise InfrastructureError(f"vLLM ended the request with {finish!r}.")
        return completion.reply("stop" if finish == "stop" else "length")


def start(config: EngineConfig) -> Vllm:
    assert config.weights
    args = {"disable_log_stats": True, **config.args}
    args |= {"model": fetch(config.weights), "revision": config.weights.revision}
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
    try:
        with _turn_to_start(config.gpus):
            return Vllm(AsyncLLM.from_engine_args(AsyncEngineArgs(**args)), tokenizer)
    except RuntimeError as error:
        raise InfrastructureError(f"vLLM did not start: {_root_cause(error)}") from error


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
