"""vLLM's asynchronous engine, in this process and its children."""

import asyncio
import itertools
import math
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from vllm import SamplingParams
from vllm.inputs import tokens_input
from vllm.lora.request import LoRARequest
from vllm.renderers import ChatParams
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams
from vllm.utils.mistral import is_mistral_tokenizer

from ray_eval.core.errors import InfrastructureError, InputError
from ray_eval.core.generation import Finish, Logprobs, Prompt, Reply, Runtime, Sampling
from ray_eval.engines import lm_eval
from ray_eval.engines.arguments import set_window
from ray_eval.engines.base import EngineConfig, EngineDiedError
from ray_eval.engines.checkpoints import Checkpoint, download, fetch
from ray_eval.engines.inspection import JINJA_MODES, CheckpointSignature, signature_of
from ray_eval.engines.likelihoods import Likelihood, TokenScorer
from ray_eval.engines.swapping import Probe
from ray_eval.engines.tokens import Completion, Tokenizer, windowed_logprobs
from ray_eval.engines.vllm_start import Log, aliased, launch, platform, shut_down

_PROBES = ("The sum of 17 and 25 is", "def greet(name):  # Xin chào, 世界")
_PROBE_TOKENS = 12
# An estimate of the work of taking a request in, as a number of prompt tokens.
_REQUEST_COST = 32


class Vllm:
    def __init__(self, llm: Any, config: EngineConfig, log: Log) -> None:
        self._llm = llm
        self._log = log
        self._tokenizer = tokenizer_of(llm.renderer, config)
        self._weights = config.weights
        self._gpus = config.gpus
        self._adapter: Any = None
        self._adapter_ids = itertools.count(1)
        # This keeps one model from the prefixes that were cached for another.
        self._salt = uuid.uuid4().hex
        self.about = {"architecture": str(llm.model_config.architecture), **platform()}
        self.runtime = Runtime(
            "vllm {vllm} on torch {torch}".format_map(self.about),
            self.about["device"],
            str(llm.model_config.dtype).removeprefix("torch."),
        )
        # The model's window or the job's, and as much of it as this GPU has room for.
        self._window: int = llm.model_config.get_and_verify_max_len(set_window(config.args))
        self._fitted: int = llm.model_config.max_model_len
        self.slots: int = llm.vllm_config.scheduler_config.max_num_seqs
        self.progress = 0
        self._scorer = self._token_scorer()

    async def generate(self, prompt: Prompt, sampling: Sampling) -> Reply:
        completion = lm_eval.begin(self._tokenizer, prompt, sampling, self._window)
        if completion.too_long:
            return completion.reply("too_long")
        with self._watched():
            return await self._complete(completion)

    async def logprobs(self, prefix: str, text: str, *, whole: bool = False) -> Logprobs:
        with self._watched():
            return await windowed_logprobs(
                self._tokenizer, self._window, prefix, text, self._scorer, whole=whole
            )

    async def likelihoods(self, prompt: Prompt) -> Reply:
        with self._watched():
            return await lm_eval.likelihoods(self._tokenizer, self._window, prompt, self._scorer)

    async def close(self) -> None:
        # This task would take the engine's end for a crash, and print a traceback.
        if reading := self._llm.output_handler:
            reading.cancel()
        await asyncio.to_thread(shut_down, self._llm, self._gpus)

    def signature(self, config: EngineConfig) -> CheckpointSignature | None:
        assert config.weights
        return signature_of(download(config.weights, config.args))

    async def swap(self, config: EngineConfig) -> None:
        assert config.weights
        assert self._weights
        self._tokenizer = self._tokenizer.given(config.chat_template_kwargs, config.reasoning_tags)
        if config.weights.fingerprint != self._weights.fingerprint:
            folder = await asyncio.to_thread(download, config.weights, config.args)
            # Only while it is paused may the reload borrow the memory of the KV cache.
            await self._llm.pause_generation(clear_cache=True)
            await self._llm.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})
            await self._llm.resume_generation()
        self._weights, self._adapter, self._salt = config.weights, None, uuid.uuid4().hex
        if config.adapter:
            await self._adapt(config.adapter, config.args)

    async def probe(self) -> Probe:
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
        read, written = [], []
        # One at a time, since a batch's size can change the last digits.
        for text in _PROBES:
            ids = self._tokenizer.encode(text)
            [output] = [it async for it in self._ask(ids, parameters)]
            read += _prompt_logprobs(ids, output)
            steps = output.outputs[0].logprobs
            written += [{id_: it.logprob for id_, it in step.items()} for step in steps]
        return Probe(read, written)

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
                raise EngineDiedError(f"vLLM died: {self._log.root_cause(error)}") from error
            raise

    def _token_scorer(self) -> TokenScorer:
        config = self._llm.vllm_config
        # With these settings, a new token's log-probabilities are missing or are something else.
        if config.speculative_config or config.model_config.logprobs_mode != "raw_logprobs":
            return TokenScorer(self._score_prompt, None)
        # The cache holds whole blocks, so on average half a block is computed again.
        cache = config.cache_config
        cost = _REQUEST_COST + cache.block_size / 2 if cache.enable_prefix_caching else math.inf
        return TokenScorer(self._score_prompt, self._score_next, cost)

    async def _score_prompt(self, ids: list[int]) -> list[Likelihood]:
        output = await self._one_token(ids, prompt_logprobs=1)
        return [*map(_likelihood, ids[1:], output.prompt_logprobs[1:])]

    async def _score_next(self, ids: list[int], candidates: list[int]) -> list[Likelihood]:
        output = await self._one_token(ids, logprob_token_ids=candidates)
        return [_likelihood(it, output.outputs[0].logprobs[0]) for it in candidates]

    async def _one_token(self, ids: list[int], **wanted: Any) -> Any:
        if len(ids) >= self._fitted:
            raise self._no_room()
        parameters = SamplingParams(
            max_tokens=1,
            temperature=0,
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
            **wanted,
        )
        [output] = [output async for output in self._ask(ids, parameters)]
        self.progress += 1
        return output

    async def _complete(self, completion: Completion) -> Reply:
        if not (schema := completion.sampling.json_schema):
            return completion.reply(await self._stream(completion, completion.extend))
        # Held to the schema from its first token, a reasoning model could not think.
        finish = await self._stream(completion, completion.think)
        if completion.is_thinking:
            return completion.reply(finish)
        completion.drop_unless_thought()
        if len(completion.tokens) == completion.room:
            return completion.reply("length")
        constraint = StructuredOutputsParams(json=schema)
        return completion.reply(await self._stream(completion, completion.extend, constraint))

    async def _stream(
        self, completion: Completion, take: Callable[[Sequence[int]], bool], constraint: Any = None
    ) -> Finish:
        """Go on from the completion's tokens, until `take` has had enough of the new ones."""
        sampling, ids = completion.sampling, completion.prompt + completion.tokens
        allowed = completion.room - len(completion.tokens)
        if (room := min(allowed, self._fitted - len(ids))) < 1:
            raise self._no_room()
        # vLLM's own stop strings would fire inside reasoning, so the tokens are watched here.
        parameters = SamplingParams(
            max_tokens=room,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k,
            min_p=sampling.min_p,
            presence_penalty=sampling.presence_penalty,
            frequency_penalty=sampling.frequency_penalty,
            repetition_penalty=sampling.repetition_penalty,
            seed=None if sampling.greedy else sampling.seed,
            structured_outputs=constraint,
            detokenize=False,
            output_kind=RequestOutputKind.DELTA,
        )
        finish = None
        # Closing the stream early aborts the request.
        async with aclosing(self._ask(ids, parameters)) as outputs:
            async for output in outputs:
                self.progress += 1
                stopped = take(output.outputs[0].token_ids)
                finish = "stop" if stopped else output.outputs[0].finish_reason
                if stopped:
                    break
        if finish not in ("stop", "length"):
            raise InfrastructureError(f"vLLM ended the request with {finish!r}.")
        if finish == "length" and room < allowed:
            raise self._no_room()
        return "stop" if finish == "stop" else "length"

    def _no_room(self) -> InfrastructureError:
        """A larger GPU would give another reply, so this one is neither scored nor cached."""
        return InfrastructureError(
            f"it needs more than the {self._fitted:,} tokens, of the model's {self._window:,}, "
            "that fit in this GPU. Give the model more memory, or set engine_args.max_model_len "
            "to score it with a shorter window."
        )


def start(config: EngineConfig) -> Vllm:
    """Start vLLM with room for an adapter, which `swap` then puts in."""
    assert config.weights
    source, log = fetch(config.weights), Log()
    with nullcontext(source) if config.weights.on_hub else aliased(Path(source)) as model:
        llm = launch(config, str(model), log)
        try:
            # The alias must still hold, since vLLM looks for the template on its first use.
            return Vllm(llm, config, log)
        except Exception:
            shut_down(llm, config.gpus)
            raise


def tokenizer_of(renderer: Any, config: EngineConfig) -> Tokenizer:
    """vLLM's own tokenizer, and prompts as its `chat` renders them."""
    tokenizer, chat = renderer.tokenizer, config.chat_format
    mode = renderer.model_config.tokenizer_mode
    is_mistrals = is_mistral_tokenizer(tokenizer)

    def template(messages: list[dict[str, Any]], variables: Mapping[str, Any]) -> str | list[int]:
        options = {"add_generation_prompt": True, **variables, "tokenize": is_mistrals}
        # vLLM finds a processor's template only where the model has a processor.
        given = chat.template if chat.source == "processor" else None
        _, rendered = renderer.render_messages(
            messages, ChatParams(chat_template=given, chat_template_kwargs=options)
        )
        return rendered["prompt"] if "prompt" in rendered else list(rendered["prompt_token_ids"])

    if config.chat_template and chat.source == "none" and mode not in JINJA_MODES:
        raise InputError(
            "its chat format is in vLLM's code, which the driver could not tell from its files. "
            f"Set engine_args.tokenizer_mode: {mode}."
        )
    has_template = chat.source != "none" or getattr(tokenizer, "chat_template", None)
    return Tokenizer(
        tokenizer.transformers_tokenizer if is_mistrals else tokenizer,
        template if config.chat_template and has_template else None,
    ).given(config.chat_template_kwargs, config.reasoning_tags)


def _likelihood(token: int, found: Mapping[int, Any]) -> Likelihood:
    """`found` has the token and the likeliest one."""
    logprob = found[token].logprob
    return Likelihood(logprob, logprob >= max(it.logprob for it in found.values()))


def _prompt_logprobs(ids: list[int], output: Any) -> list[float]:
    pairs = zip(ids[1:], output.prompt_logprobs[1:], strict=True)
    return [candidates[id_].logprob for id_, candidates in pairs]
