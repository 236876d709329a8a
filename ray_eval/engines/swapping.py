"""Takes an engine from one model to the next, by the quickest way that is known to be right.

vLLM can report a swap as done and go on with some of the old weights. So the first swap of a kind
is only a trial: a fresh engine is started all the same, and the two must agree in every digit.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

from ray_eval.core.errors import InputError, explain
from ray_eval.core.keys import digest
from ray_eval.core.results import Start
from ray_eval.engines.arguments import reply_settings
from ray_eval.engines.base import Engine, EngineConfig
from ray_eval.engines.checkpoints import download, kept
from ray_eval.engines.inspection import CheckpointSignature
from ray_eval.store.swaps import SwapResult

# Two starts of one model may pick other kernels. Their log-probabilities then differ by less.
_ROUNDING = 0.25


@dataclass(frozen=True)
class Probe:
    """What an engine makes of some fixed prompts."""

    # The log-probability of each of the prompts' tokens.
    read: Sequence[float]
    # The tokens that it goes on with, down to their log-probabilities.
    written: object

    def is_near(self, other: "Probe") -> bool:
        return all(abs(a - b) < _ROUNDING for a, b in zip(self.read, other.read, strict=True))


@runtime_checkable
class Swappable(Protocol):
    # The architecture, the libraries and the device.
    about: Mapping[str, str]

    def signature(self, config: EngineConfig) -> CheckpointSignature | None: ...

    async def swap(self, config: EngineConfig) -> None:
        """Take that model's weights, or its adapter. No request is in flight."""

    async def probe(self) -> Probe: ...


@dataclass(frozen=True)
class LoadResult:
    start: Start
    # What a trial has shown, if anything.
    result: SwapResult | None = None
    # Why no swap was trusted, where a user might expect one.
    reason: str = ""


class EngineManager:
    """One engine at a time. `start` gives a fresh one."""

    engine: Engine
    current: EngineConfig
    # What the last fresh start took.
    fresh_seconds: float

    def __init__(self, start: Callable[[EngineConfig], Awaitable[Engine]]) -> None:
        self._start = start
        self._signatures: dict[str, asyncio.Task[CheckpointSignature | None]] = {}

    async def begin(self, config: EngineConfig) -> None:
        began = time.monotonic()
        with kept(config.weights, config.tokenizer, config.adapter):
            self.engine = await self._start(config)
            self.fresh_seconds = time.monotonic() - began
            if config.adapter and isinstance(self.engine, Swappable):
                await self.engine.swap(config)
        # Whatever a swap misses stays as it was in the first.
        self._first = self.current = config

    async def prepare(self, config: EngineConfig) -> None:
        """Fetch the next model while the engine is at work. A fault is for `switch` to report."""
        with suppress(Exception), kept(config.weights, config.adapter):
            for source in filter(None, (config.weights, config.adapter)):
                await asyncio.to_thread(download, source, config.args)
            if self._may_swap_to(config):
                await asyncio.gather(self._signature(config), self._signature(self._first))

    async def switch(self, config: EngineConfig, results: Mapping[str, SwapResult]) -> LoadResult:
        engine, reason = self.engine, ""
        trial: tuple[SwapResult, Probe, Probe] | None = None
        try:
            if self._has_weights_of(config) and isinstance(engine, Swappable):
                await self._swap(engine, config)
                return LoadResult("shared")
            if isinstance(engine, Swappable) and (wanted := await self._needed(engine, config)):
                known = results.get(wanted.key)
                if known and not known.agrees:
                    reason = "a swap has been seen to differ from a fresh engine here"
                elif known and set(wanted.tensors) <= set(known.tensors):
                    await self._swap(engine, config)
                    return LoadResult("swap")
                else:
                    before = await engine.probe()
                    await self._swap(engine, config)
                    trial = wanted, before, await engine.probe()
        except Exception as error:
            # A fresh engine would only refuse the adapter again.
            if config.adapter and isinstance(error, InputError):
                await engine.close()
                raise
            reason = f"the swap failed: {explain(error).splitlines()[0]}"
        await engine.close()
        await self.begin(config)
        return await self._judged(*trial) if trial else LoadResult("fresh", reason=reason)

    async def _judged(self, wanted: SwapResult, before: Probe, swapped: Probe) -> LoadResult:
        assert isinstance(self.engine, Swappable)
        fresh = await self.engine.probe()
        if swapped != fresh:
            # A small difference may be the kernels' doing, and so settles nothing.
            return LoadResult(
                "trial", None if swapped.is_near(fresh) else replace(wanted, agrees=False)
            )
        # If the two models agree anyway, a swap that did nothing would have passed.
        return LoadResult("trial", wanted if before != fresh else None)

    async def _swap(self, engine: Swappable, config: EngineConfig) -> None:
        with kept(config.weights, config.adapter):
            await engine.swap(config)
        self.current = config

    async def _needed(self, engine: Swappable, config: EngineConfig) -> SwapResult | None:
        """Return the trial result that would allow the swap, or None if none could."""
        if not self._may_swap_to(config):
            return None
        old, new = await asyncio.gather(self._signature(self._first), self._signature(config))
        if not (old and new and old.structure_hash == new.structure_hash):
            return None
        changed = sorted(kind for kind in new.tensors if new.tensors[kind] != old.tensors[kind])
        key = digest(new.structure_hash, engine.about, reply_settings(config.args))
        return SwapResult(key, engine.about, agrees=True, tensors=tuple(changed))

    def _has_weights_of(self, config: EngineConfig) -> bool:
        now, then = self.current.weights, config.weights
        return bool(now and then and now.fingerprint == then.fingerprint and self._suits(config))

    def _may_swap_to(self, config: EngineConfig) -> bool:
        return self._suits(config) and not config.adapter and not self._has_weights_of(config)

    def _suits(self, config: EngineConfig) -> bool:
        """Tell whether the engine was started as for that model, but for the weights."""
        return _set_up(config) == _set_up(self.current)

    async def _signature(self, config: EngineConfig) -> CheckpointSignature | None:
        if not isinstance(engine := self.engine, Swappable):
            return None
        name = config.weights.fingerprint if config.weights else config.model
        if name not in self._signatures:
            self._signatures[name] = asyncio.create_task(
                asyncio.to_thread(engine.signature, config)
            )
        return await self._signatures[name]


def _set_up(config: EngineConfig) -> object:
    tokenizer = config.tokenizer and config.tokenizer.fingerprint
    return (
        config.engine,
        config.args,
        config.gpus,
        tokenizer,
        config.chat_template,
        config.scores_prompts,
        config.is_sampled and not config.gpus,
        config.lora_rank,
        config.batch_invariant,
    )
