"""The ways of getting the same replies that `perf.race` times. Each runs in a process of its own.

Usage: python -m perf.rivals NAME HEAT.json
"""

import asyncio
import json
import math
import random
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from perf.workload import FIRST_MESSAGES, chains
from ray_eval.core.generation import Message, Prompt, Reply, Sampling

Request = dict[str, Any]
# Gives the tokens that it has generated.
Generate = Callable[[Sequence[Request]], int]

_SIGMA = 0.6
_RUNAWAY_SHARE = 0.01
# How a checkpoint's lengths differ from the last one's. These two are assumed, not measured.
_DRIFT = 0.25
_RUNAWAYS_THAT_RECUR = 0.5


@dataclass(frozen=True)
class Heat:
    engine: str
    engine_args: Mapping[str, Any]
    # Addresses by name.
    checkpoints: Mapping[str, str]
    data: str
    rows: int
    # None for GSM8K as it is usually run: one call, and one limit for all.
    median: int | None
    limit: int
    store: str = ""
    # For the scripts, those that ray_eval has made of the one checkpoint.
    requests: Sequence[Request] = field(default=(), repr=False)

    @property
    def checkpoint(self) -> str:
        [address] = self.checkpoints.values()
        return address


@dataclass(frozen=True)
class Finish:
    # None where it cannot be told from the start-up.
    generating_seconds: float | None
    tokens: int
    run: str = ""
    # vLLM's most sequences and tokens a step, and its window.
    limits: Sequence[int] = ()


def limits_of(config: Any) -> list[int]:
    steps = config.scheduler_config
    return [steps.max_num_seqs, steps.max_num_batched_tokens, config.model_config.max_model_len]


def imposed_length(heat: Heat, checkpoint: str, prompt: Prompt) -> int:
    """Random weights never stop by themselves, so each call gets a limit of its own."""
    if heat.median is None:
        return heat.limit
    call = f"{prompt[:FIRST_MESSAGES]}{len(prompt)}"
    common, own = random.Random(call), random.Random(call + checkpoint)
    recurs = _RUNAWAYS_THAT_RECUR * _RUNAWAY_SHARE
    if common.random() < recurs or own.random() < _RUNAWAY_SHARE - recurs:
        return heat.limit
    spread = common.gauss(0, math.sqrt(_SIGMA**2 - _DRIFT**2)) + own.gauss(0, _DRIFT)
    return min(max(round(heat.median * math.exp(spread)), 1), heat.limit)


def ours(heat: Heat, replica: Any = None) -> Finish:
    """`replica` is a subclass of `ReplicaActor` to use in its place."""
    import ray

    import ray_eval
    from ray_eval.executor import pool
    from ray_eval.executor.actors import ReplicaActor

    names = {address: name for name, address in heat.checkpoints.items()}

    class Imposing(replica or ReplicaActor):  # type: ignore[misc]
        async def generate(self, prompt: Prompt, sampling: Sampling) -> Reply:
            length = imposed_length(heat, names[self._engines.current.model], prompt)
            reply: Reply = await super().generate(prompt, replace(sampling, max_tokens=length))
            return reply

    pool.ReplicaActor = Imposing  # type: ignore[attr-defined]
    common = {"engine": heat.engine, "engine_args": heat.engine_args}
    job = {
        "models": [{"name": name, "model": address, **common} for address, name in names.items()],
        "tasks": chains() if heat.median else [{"benchmarks": ["gsm8k"]}],
        "sampling": {"max_tokens": heat.limit},
    }
    # One GPU, as for the others. On a machine with none it is a logical one.
    ray.init(address="local", num_gpus=1, include_dashboard=False, log_to_driver=False)
    results = ray_eval.run(job, store=heat.store, data=heat.data, limit=heat.rows, cache=False)
    assert results.complete, results.failures
    replicas = [it for model in results.timings[0].models for it in model.replicas]
    seconds = sum(it.generating_seconds + it.idle_seconds for it in replicas)
    return Finish(seconds, sum(it.completion_tokens for it in replicas), str(results.run))


def bare(heat: Heat) -> Finish:
    """All requests in one call, as if none depended on another."""
    return _in_batches(heat, [heat.requests])


def staged(heat: Heat) -> Finish:
    """One call for each cell and step."""

    def stage(request: Request) -> tuple[str, int]:
        return request["cell"], request["step"]

    batches = [list(it) for _, it in groupby(sorted(heat.requests, key=stage), stage)]
    return _in_batches(heat, batches)


def ray_data_llm(heat: Heat) -> Finish:
    """With its defaults, and again as if no request depended on another."""
    import ray
    from ray.data.llm import build_processor, vLLMEngineProcessorConfig

    # Each of its three other stages reserves a CPU.
    ray.init(address="local", num_gpus=1, num_cpus=8, include_dashboard=False)
    config = vLLMEngineProcessorConfig(
        model_source=heat.checkpoint, engine_kwargs=dict(heat.engine_args), concurrency=1
    )
    processor = build_processor(
        config,
        preprocess=lambda row: {
            "messages": row["messages"],
            "sampling_params": {"temperature": 0, "max_tokens": int(row["tokens"])},
        },
        postprocess=lambda row: {"generated": row["num_generated_tokens"]},
    )
    rows = processor(ray.data.from_items(list(heat.requests))).take_all()
    return Finish(None, int(sum(row["generated"] for row in rows)))


def lm_eval(heat: Heat) -> Finish:
    """lm-evaluation-harness, with the prompts as ray_eval has rendered them."""
    from lm_eval import simple_evaluate
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(heat.checkpoint)
    chat = {"tokenize": False, "add_generation_prompt": True}
    prompts = (tokenizer.apply_chat_template(it["messages"], **chat) for it in heat.requests)
    file = Path(heat.store).with_name("prompts.jsonl")
    file.write_text("".join(f"{json.dumps({'prompt': it, 'gold': ''})}\n" for it in prompts))
    task = {
        "task": "gsm8k_as_rendered",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(file)}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "prompt",
        "doc_to_target": "gold",
        "generation_kwargs": {"until": [], "do_sample": False, "max_gen_toks": heat.limit},
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }
    model_args = {"pretrained": heat.checkpoint, **heat.engine_args}
    done = simple_evaluate("vllm", model_args, tasks=[task], batch_size="auto", bootstrap_iters=0)
    replies = [row["resps"][0][0] for row in done["samples"][task["task"]]]
    # It keeps only the text, whose tokens are not quite those that were generated.
    return Finish(None, sum(len(tokenizer.encode(it, add_special_tokens=False)) for it in replies))


def _in_batches(heat: Heat, batches: Sequence[Sequence[Request]]) -> Finish:
    generate, limits = _vllm(heat) if heat.engine == "vllm" else (_simulated(heat), [])
    began = time.monotonic()
    tokens = sum(map(generate, batches))
    return Finish(time.monotonic() - began, tokens, limits=limits)


def _vllm(heat: Heat) -> tuple[Generate, list[int]]:
    from vllm import LLM, SamplingParams

    llm = LLM(heat.checkpoint, **heat.engine_args)

    def generate(requests: Sequence[Request]) -> int:
        limits = [SamplingParams(temperature=0, max_tokens=it["tokens"]) for it in requests]
        outputs = llm.chat([it["messages"] for it in requests], limits, use_tqdm=False)
        return sum(len(output.outputs[0].token_ids) for output in outputs)

    return generate, limits_of(llm.llm_engine.vllm_config)


def _simulated(heat: Heat) -> Generate:
    from ray_eval.engines import simulated
    from ray_eval.engines.base import EngineConfig

    engine = simulated.start(EngineConfig("simulated", heat.checkpoint, heat.engine_args))
    runner = asyncio.Runner()

    async def one(request: Request) -> int:
        prompt = tuple(Message(**message) for message in request["messages"])
        return (await engine.generate(prompt, Sampling(request["tokens"]))).completion_tokens or 0

    async def together(requests: Sequence[Request]) -> int:
        return sum(await asyncio.gather(*map(one, requests)))

    return lambda requests: runner.run(together(requests))


RIVALS = {it.__name__: it for it in (ours, bare, staged, ray_data_llm, lm_eval)}

if __name__ == "__main__":
    name, file = sys.argv[1], Path(sys.argv[2])
    finish = RIVALS[name](Heat(**json.loads(file.read_text())))
    file.write_text(json.dumps(asdict(finish)))
