"""What the speed measurements ask: questions, under methods of one to four dependent calls."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ray_eval.core.generation import Message, Prompt, Reply
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Problem
from ray_eval.methods import METHODS
from ray_eval.methods.prompting import answer_alone, chat

# The calls of each of the eight cells.
MIXED = (1, 1, 1, 1, 2, 2, 3, 4)
# The instruction, the example with its answer, and the question.
FIRST_MESSAGES = 4


class Chain(Method):
    name = "chain"
    summary = "Calls that each go on from the reply before"

    calls: int
    # Tells apart the cells that have as many calls.
    cell: int

    @property
    def depth(self) -> int:
        return self.calls

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        prompt: Prompt = chat(problem, f"This is task {self.cell}. End with", answer_alone)
        reply = await model(prompt)
        for _ in range(self.calls - 1):
            prompt = (*prompt, Message("assistant", reply.text), Message("user", "Go on."))
            reply = await model(prompt)
        return [reply]


def chains(calls: Sequence[int] = MIXED) -> list[dict[str, Any]]:
    """A job's tasks."""
    METHODS[Chain.name] = Chain
    methods = [{"name": Chain.name, "calls": it, "cell": cell} for cell, it in enumerate(calls)]
    return [{"benchmarks": ["gsm8k"], "methods": methods}]


def sums(path: Path, count: int) -> Path:
    """A file in GSM8K's format."""
    with path.open("w") as file:
        for number in range(count):
            row = {"question": f"What is {number} plus 1?", "answer": f"#### {number + 1}"}
            print(json.dumps(row), file=file)
    return path
