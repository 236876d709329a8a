"""The measurements that `perf.gpu` judges. Each runs in a process of its own.

Usage: python -m perf.gpu_steps STEP SIZE FOLDER
"""

import asyncio
import json
import os
import random
import subprocess
import sys
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import psutil
import pyarrow.parquet as pq

import ray_eval
from perf import rivals
from perf.checkpoints import number_tokenizer, random_checkpoint
from perf.race import SETTINGS, requests_of
from perf.workload import sums
from ray_eval.core.generation import Prompt, Reply, Sampling

Figures = dict[str, Any]

_NAMES = ("step-0", "step-1", "step-2")
# The vocabulary and the window. Qwen's vocabulary and long prompts make the largest logits.
_EXTENTS = {"1b": (152_064, 16_384), "tiny": (2_000, 512)}
_QUESTIONS = 8


def checkpoints(size: str, folder: Path) -> Figures:
    import torch

    if size != "tiny" and not torch.cuda.is_available():
        raise SystemExit("torch sees no GPU. Check the driver, or add --size tiny for the CPU.")
    vocabulary, window = _EXTENTS[size]
    tokenizer = str(number_tokenizer(folder / "tokenizer", vocabulary))
    for seed, name in enumerate(_NAMES):
        random_checkpoint(folder / name, tokenizer, size, seed, max_position_embeddings=window)
    sums(folder / "sums.jsonl", 1319)
    return {}


def night(size: str, folder: Path) -> Figures:
    """Three checkpoints in turn: a fresh engine, a trial of swapping, and a swap."""
    from ray_eval.engines.base import Engine, EngineConfig
    from ray_eval.executor.actors import ReplicaActor

    notes = folder / "engines.jsonl"

    class Watched(ReplicaActor):
        async def start(self, config: EngineConfig) -> Engine:
            before = _memory_in_use(size)
            engine: Any = await super().start(config)
            noted = [before, _memory_in_use(size), rivals.limits_of(engine._llm.vllm_config)]
            with notes.open("a") as file:
                print(json.dumps(noted), file=file)
            return engine  # type: ignore[no-any-return]

    run = rivals.ours(_heat(size, folder), Watched).run
    engines = [json.loads(line) for line in notes.read_text().splitlines()]
    replicas = {it.model: it.replicas[0] for it in ray_eval.show(run).timings[0].models}
    # After a swap the machine is as warm as it is for the bare script.
    name = max(replicas, key=lambda name: replicas[name].start == "swap")
    return {
        "run": run,
        "checkpoint": name,
        "limits": engines[0][2],
        "memory": [used for engine in engines for used in engine[:2]],
        "starts": [(it.start, it.start_seconds) for it in replicas.values()],
        "tokens": replicas[name].completion_tokens,
        "generating_seconds": replicas[name].generating_seconds,
    }


def bare(size: str, folder: Path) -> Figures:
    """The requests of one of those checkpoints, in one call of vLLM's `LLM`."""
    ours = json.loads((folder / "night.json").read_text())
    name, heat = ours["checkpoint"], _heat(size, folder)
    requests = requests_of(ours["run"], name)
    heat = replace(heat, checkpoints={name: heat.checkpoints[name]}, requests=requests)
    return asdict(rivals.bare(heat))


def halves(size: str, folder: Path) -> Figures:
    """Two replicas on one GPU weigh options, half of them after a prompt that fills the window."""
    import ray

    from ray_eval.executor import pool
    from ray_eval.executor.actors import ReplicaActor

    class Together(ReplicaActor):
        async def generate(self, prompt: Prompt, sampling: Sampling) -> Reply:
            (folder / f"{os.getpid()}.serving").touch()
            while len(list(folder.glob("*.serving"))) < 2:
                await asyncio.sleep(0.1)
            return await super().generate(prompt, sampling)

    pool.ReplicaActor = Together  # type: ignore[attr-defined]
    vocabulary, window = _EXTENTS[size]
    numbers = random.Random(0).choices([*map(str, range(vocabulary // 2))], k=window)
    with (data := folder / "quiz.jsonl").open("w") as file:
        for row in range(_QUESTIONS):
            question = " ".join(numbers[row : window - 100 if row % 2 else 40])
            print(json.dumps({"q": question, "choices": ["1", "2"], "a": "AB"[row % 2]}), file=file)
    quiz = {"name": "quiz", "path": data, "prompt": "{{ q }}", "gold": "a", "scorer": "choice"}
    # Compiling twice more would take most of the time.
    args = SETTINGS[size][0] | {"enforce_eager": True}
    model = {"model": folder / _NAMES[0], "engine": "vllm", "engine_args": args}
    job = {
        "models": [model | {"gpus": 0.5, "replicas": 2}],
        "tasks": [{"benchmarks": [quiz], "methods": ["loglikelihood"]}],
    }
    ray.init(address="local", num_gpus=1, include_dashboard=False, log_to_driver=False)
    results = ray_eval.run(job, store=folder / "halves")
    ray.shutdown()
    assert results.complete, results.failures
    rows = pq.read_table(f"{results.run}/samples", columns=["replica", "calls"]).to_pylist()
    calls = [call for row in rows for call in row["calls"]]
    return {
        "samples": Counter(row["replica"] for row in rows),
        **_beside_transformers(calls, folder),
    }


def _beside_transformers(calls: list[Any], folder: Path) -> Figures:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(folder / _NAMES[0]).to(device)
    tokenizer = AutoTokenizer.from_pretrained(folder / _NAMES[0])
    gaps, lengths = [], []
    for call in calls:
        *context, option = tokenizer.encode("".join(it["content"] for it in call["prompt"]))
        with torch.inference_mode():
            logits = model(torch.tensor([context], device=device), logits_to_keep=1).logits
        [token] = Reply(**call["reply"]).tokens()
        gaps.append(abs(token.logprob - float(logits[0, -1].float().log_softmax(-1)[option])))
        lengths.append(len(context))
    return {"options": len(calls), "longest": max(lengths), "gap": max(gaps)}


def _heat(size: str, folder: Path) -> rivals.Heat:
    args, rows, median, limit = SETTINGS[size]
    models = {name: str(folder / name) for name in _NAMES}
    data, store = str(folder / "sums.jsonl"), str(folder / "store")
    return rivals.Heat("vllm", args, models, data, rows, median, limit, store)


def _memory_in_use(size: str) -> int:
    """In bytes, on this replica's GPU. With none, in the processes that the replica has started."""
    if size == "tiny":
        return sum(it.memory_info().rss for it in psutil.Process().children(recursive=True))
    query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    return int(subprocess.check_output(["nvidia-smi", *query, f"--id={gpu}"])) * 2**20


STEPS = {step.__name__: step for step in (checkpoints, night, bare, halves)}

if __name__ == "__main__":
    name, size, folder = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    (folder / f"{name}.json").write_text(json.dumps(STEPS[name](size, folder)))
