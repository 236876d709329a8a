"""Scores a Python program by running it against tests, in a sandbox."""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from ray_eval.core.cell import Flag
from ray_eval.core.generation import Reply
from ray_eval.core.processes import CORES
from ray_eval.core.row_errors import map_rows
from ray_eval.core.rows import Row, slug, without_margins
from ray_eval.core.sample import Answer, Problem, Sample
from ray_eval.core.scorer import Draft, Explained, Metric, Scorer, Scores
from ray_eval.scorers import sandbox
from ray_eval.scorers.extract.code import Definition, final_program, in_fence, parsed
from ray_eval.store import in_parallel

_PLAIN_TESTS = (
    "Write assertions that run by themselves, with no test runner and no `if __name__`; or for "
    "tests that define `check`, name the `entry_point` column"
)


class Code(Scorer):
    name = "code"
    summary = "A Python program that passes the row's `tests`, in a sandbox"
    metrics = (Metric("pass@1", right_or_wrong=True),)
    answer_format = "the whole program, in one fenced block of Python"
    default_method = "verbatim"
    max_tokens = 4096
    needs_gold = False
    can_vote = False

    # These name columns: the tests, code that goes before the program, and what `check` is given.
    tests: Annotated[str, Field(min_length=1)] = "tests"
    prefix: str = ""
    entry_point: str = ""
    # This must stay well below the minute after which a scorer is taken to hang.
    seconds: Annotated[float, Field(gt=0, le=30)] = sandbox.Limits.seconds
    memory_mib: Annotated[int, Field(ge=64)] = sandbox.Limits.memory_mib

    @property
    def columns(self) -> Sequence[str]:  # type: ignore[override]
        return [*filter(None, (self.tests, self.prefix, self.entry_point))]

    @property
    def limits(self) -> sandbox.Limits:
        return sandbox.Limits(self.seconds, self.memory_mib)

    def probe_sandbox(self) -> dict[str, Any]:
        return sandbox.probe(self.limits)

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        return final_program(reply, problem.question)

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        if prediction is None:
            return {"pass@1": False}
        outcome = self._run(str(prediction), sample)
        flags = {Flag.OVER_LIMIT.value: 1} if outcome.is_over_limit else {}
        return Explained({"pass@1": not outcome.failure, **flags}, outcome.failure)

    def format_gold(self, sample: Sample) -> str:
        return fenced_python(str(sample.gold))

    def read_gold(self, draft: Draft) -> Sample:
        row = draft.row
        tests = _source(row, self.tests)
        if self.entry_point:
            tests += f"\ncheck({row.filled(slug(self.entry_point))})"
        if fault := _fault_of(tests):
            raise row.error(f"{self.tests!r} {fault}.")
        columns = {"prefix": _source(row, self.prefix), "tests": tests}
        return replace(draft.completed(_source(row, draft.gold_column)), columns=columns)

    def read_golds(self, drafts: Sequence[Draft]) -> list[Sample]:
        """Each row's tests are tried with no program, which they must fail, and for that reason."""

        def checked(draft: Draft, sample: Sample, outcome: sandbox.Outcome) -> Sample:
            if outcome.failure.startswith("ModuleNotFoundError"):
                raise draft.row.error(f"{self.tests!r} raises {outcome.failure}. Install that.")
            if not outcome.failure:
                raise draft.row.error(f"{self.tests!r} passes with no program. {_PLAIN_TESTS}.")
            return sample

        self.probe_sandbox()
        samples = map_rows(self.read_gold, drafts)
        outcomes = in_parallel(lambda sample: self._run("", sample), samples, CORES)
        return map_rows(checked, drafts, samples, outcomes)

    def _run(self, program: str, sample: Sample) -> sandbox.Outcome:
        assert sample.columns
        prefix, tests = str(sample.columns.get("prefix", "")), str(sample.columns["tests"])
        if program[:1].isspace():
            return sandbox.run([f"{prefix.rstrip()}\n{program}", tests], self.limits)
        # A program that writes the function anew may still need the prefix's imports and helpers.
        start = prefix if parsed(prefix) else f"{prefix.rstrip()} ..."
        return sandbox.run([start, program, tests], self.limits)


def fenced_python(source: str) -> str:
    return in_fence(without_margins(source), "python")


def _fault_of(tests: str) -> str:
    """Say why the tests could not tell a right program from a wrong one, if that shows in them."""
    if not (module := parsed(tests)):
        return "is not valid Python. Mend the tests"
    used = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
    for node in module.body:
        if not isinstance(node, Definition) or node.name in used:
            continue
        if re.match("(?i)test|check$", node.name) or "TestCase" in ast.unparse(node):
            return f"defines {node.name}, and never calls it. {_PLAIN_TESTS}"
    return "" if re.search(r"assert|\braise", tests) else f"asserts nothing. {_PLAIN_TESTS}"


def _source(row: Row, column: str) -> str:
    """Read code as it stands. A list has a statement in each item."""
    items = row.items(slug(column)) if column else []
    return "\n".join(map(str, items)).replace("\r\n", "\n")
