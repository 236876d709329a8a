"""Faithful CoT (Lyu et al., arXiv 2301.13379): the model writes a program, and a solver runs it."""

from dataclasses import replace

from ray_eval.core.example import with_example
from ray_eval.core.generation import Reply
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Problem
from ray_eval.methods.prompting import answer_line, turns
from ray_eval.scoring.programs import solve

APPROACH = (
    "Do not work out the answer yourself. Reply with one Python program that breaks the problem "
    "into smaller questions, each a comment followed by the code that answers it, and that leaves "
    "the result in the variable `answer`; several results as a list. Use only numbers, lists, "
    "arithmetic, `if`, loops and the `math` module: no other imports, and no functions of your "
    "own."
)
FOR_OPTIONS = (
    " Give the number in the units of the options. If the options are not plain numbers, have the "
    'program choose one, and set `answer` to its letter, such as "B".'
)
PROGRAM = """\
```python
# 1. How many candles does the shelf hold?
boxes = 4
per_box = 6
total = boxes * per_box
# 2. How many candles does Mara light?
lit = 5
# 3. How many are not lit? (from 1 and 2)
answer = total - lit
```"""


class FaithfulCot(Method):
    name = "faithful_cot"
    version = 1
    templates = (APPROACH, FOR_OPTIONS, PROGRAM)
    summary = "A program that a restricted interpreter runs"
    takes_shots = False

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        system = f"{problem.instruction} {APPROACH}{FOR_OPTIONS * bool(problem.options)}"
        return [await model(turns(system, with_example(problem), lambda *_: PROGRAM))]

    def conclude(self, reply: Reply, problem: Problem) -> Reply:
        answer = solve(reply, problem.options)
        if answer is None:
            return replace(reply, text="")
        return Reply(answer_line(answer, problem), "stop")
