"""Runs whose replies are made up by a function that sees the gold. All the rest is real."""

import random
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray_eval
from ray_eval.core.cell import Cell
from ray_eval.core.generation import Generation, Prompt, Reply, Sampling
from ray_eval.core.items import WorkItem
from ray_eval.core.sample import Sample
from ray_eval.executor.generate import generate
from ray_eval.executor.router import Server
from ray_eval.methods.running import Generate
from ray_eval.scorers.judge import Judge

# Gives None for a sample that fails.
Answerer = Callable[[Cell, Sample], Reply | None]

_WORDS = [f"{head}{tail}" for head in "bdfgklmnprst" for tail in ("a", "en", "ing", "ost", "ure")]


def scripted_run(
    job: str | Mapping[str, Any], answer: Answerer, store: str | Path, run_id: str, **options: Any
) -> str:
    """The address of a local run, in which `answer` speaks for every model but the judge."""

    async def scripted(cell: Cell, item: WorkItem, ask: Generate, server: Server) -> Generation:
        async def say(prompt: Prompt, sampling: Sampling) -> Reply:
            if (reply := answer(cell, item.sample)) is None:
                raise ray_eval.InfrastructureError("a made-up failure")
            return reply

        return await generate(cell, item, ask if isinstance(cell.method, Judge) else say, server)

    # One model has other answers in each run, so the cache must not serve them.
    options |= {"store": store, "run_id": run_id, "local": True, "cache": False, "quiet": True}
    with patch("ray_eval.executor.generate.generate", scripted):
        return str(ray_eval.run(job, **options).run)


def guesser(skill: Callable[[Cell], float], seed: str = "") -> Answerer:
    """Right with the chance `skill`, mostly where other models are, after some 150 words."""
    golds: dict[str, list[str]] = {}
    # A sample that is asked again gets the same guess, whatever has been seen since.
    guesses: dict[tuple[object, str], str] = {}

    def answer(cell: Cell, sample: Sample) -> Reply:
        own = random.Random(f"{seed}{cell.name}{sample.id}")
        luck = own if own.random() < 0.2 else random.Random(sample.id)
        seen = golds.setdefault(cell.name.benchmark, [])
        seen.append(cell.benchmark.scorer.format_gold(sample))
        guess = guesses.setdefault((cell.name, sample.id), seen[int(own.random() * len(seen))])
        said = seen[-1] if luck.random() < skill(cell) else guess
        words = " ".join(own.choices(_WORDS, k=(count := own.randint(50, 250))))
        if own.random() < 0.01:
            return Reply(words, "length", prompt_tokens=300, completion_tokens=count)
        text = f"{words}\nFinal Answer: {said}"
        return Reply(text, "stop", prompt_tokens=300, completion_tokens=count)

    return answer


def job_of(models: Sequence[str], tasks: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    return {
        "models": [
            {"name": it, "model": it.replace("*", ""), "engine": "simulated"} for it in models
        ],
        "tasks": tasks,
    }
