"""Scores a Python program by running it against tests, in a sandbox."""

import ast
import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from ray_eval.core.cell import Flag
from ray_eval.core.generation import Reply
from ray_eval.core.processes import CORES
from ray_eval.core.rows import Row, map_rows, slug, without_margins
from ray_eval.core.sample import Answer, Problem, Sample
from ray_eval.core.scorer import Draft, Explained, Metric, Scorer, Scores
from ray_eval.scorers import sandbox
from ray_eval.store import in_parallel

_OPENING = re.compile(r"([ \t]*)(?:[^`\n]*:[ *]*)?(```+|~~~+)[ \t]*([\w+-]*)[^`\n]*")
_PYTHON = ("", "py", "py3", "python", "python3")
_DEFINED = re.compile(r"^(?:async )?(?:def|class) +(\w+)", re.MULTILINE)
# A base model that has finished a function's body goes on with whatever the file might hold.
_UNINDENTED = re.compile(r"^\S", re.MULTILINE)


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
    # A scorer has a minute for each reply.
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
        if not _is_python(tests):
            raise row.error(f"{self.tests!r} is not valid Python. Mend the tests.")
        columns = {"prefix": _source(row, self.prefix), "tests": tests}
        return replace(draft.completed(_source(row, draft.gold_column)), columns=columns)

    def read_golds(self, drafts: Sequence[Draft]) -> list[Sample]:
        """Tests that are defined and never called would pass every program, so each is tried."""

        def checked(draft: Draft, sample: Sample, outcome: sandbox.Outcome) -> Sample:
            if outcome.failure:
                return sample
            raise draft.row.error(
                f"{self.tests!r} passes with no program at all. Have it call its tests, outside "
                "any `if __name__`; for tests that define `check`, name the `entry_point` column."
            )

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
        start = prefix if _is_python(prefix) else f"{prefix.rstrip()} ..."
        return sandbox.run([start, program, tests], self.limits)


def fenced_python(source: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", source))])
    return f"{fence}python\n{without_margins(source)}\n{fence}"


def final_program(reply: Reply, question: str) -> str | None:
    """Return the last block that defines something that the question names, or else the first.

    A reply may correct itself, and may go on to show how its program is used.
    """
    text = reply.text.replace("\r\n", "\n")
    before, blocks, is_closed = _blocks(text)
    if _is_body(before) and (before != text or reply.finish == "stop" or _UNINDENTED.search(text)):
        return _body(before)
    if reply.finish == "length" and not is_closed:
        blocks.pop()
    if not blocks:
        is_program = reply.finish == "stop" and _DEFINED.search(text) and _is_python(text)
        return text.strip() if is_program else None
    named = set(re.findall(r"(\w+) ?[(:]", question)), set(re.findall(r"\w+", question))
    fitting = ([it for it in blocks if names & {*_DEFINED.findall(it)}] for names in named)
    if found := next(filter(None, fitting), None):
        return found[-1]
    return next(filter(_DEFINED.search, blocks), blocks[0]) or None


def _blocks(text: str) -> tuple[str, list[str], bool]:
    """Return the text before any fence, the blocks of Python, and whether the last is closed."""
    lines, blocks, first = iter(text.split("\n")), [], len(text)
    for line in lines:
        if not (opening := _OPENING.fullmatch(line)):
            continue
        first = min(first, text.index(line))
        margin, fence, language = opening.groups()
        inside, is_closed = [], False
        for inner in lines:
            if is_closed := inner.rstrip().endswith(fence):
                inside.append(inner.rstrip().rstrip(fence[0]))
                break
            inside.append(inner)
        if language.lower() in _PYTHON:
            blocks.append(without_margins("\n".join(it.removeprefix(margin) for it in inside)))
            if not is_closed:
                return text[:first], blocks, False
    return text[:first], blocks, True


def _body(text: str) -> str:
    return without_margins(_UNINDENTED.split(text, maxsplit=1)[0])


def _is_body(text: str) -> bool:
    """Tell whether the text goes on with a function that the prompt has begun."""
    body = _body(text)
    return body[:1].isspace() and _is_python(f"def f():\n{body}")


def _is_python(source: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def _source(row: Row, column: str) -> str:
    """Read code as it stands. A list has a statement in each item."""
    items = row.values(slug(column)) if column else []
    return "\n".join(map(str, items)).replace("\r\n", "\n")
