"""Scores a JSON value, or a call of a tool, by whether it equals the gold."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator

from ray_eval.core.errors import storable_json
from ray_eval.core.generation import Reply
from ray_eval.core.sample import Answer, Problem, Sample
from ray_eval.core.scorer import Draft, Metric, Scorer, Scores
from ray_eval.data.chats import tool_calls, without_nulls

_FENCED = re.compile(r"```\w*[ \t]*\n(.*?)```", re.DOTALL)
# A bracket that no value follows, as in "[0, 5)" or "[see above]", may never be closed.
_OPENING = re.compile(r'\{|\[(?=\s*[]["{]|[^][{]{0,999}\])')
# How models open a call, in the forms that are not read.
_CALL_MARKUP = re.compile(r"<\W{0,2}(?:tool|function)|\[TOOL_CALLS|^Action:", re.MULTILINE)
# Each try may read all of the reply, so their number is bounded.
_TRIES = 200
_DECODER = json.JSONDecoder(strict=False)


def _checked_schema(schema: dict[str, Any]) -> dict[str, Any]:
    from jsonschema import SchemaError

    try:
        _validator_of(schema).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"{error.message}, at {error.json_path}. Mend the schema.") from None
    return schema


def _validator_of(schema: dict[str, Any]) -> Any:
    from jsonschema import validators  # slow to import
    from referencing import Registry

    # With an empty registry, a `$ref` to an address is never fetched.
    return validators.validator_for(schema)(schema, registry=Registry())


class Json(Scorer):
    name = "json"
    summary = "A JSON value, or a call of one of the row's `tools`, that equals the gold"
    metrics = (
        Metric("exact_match", right_or_wrong=True),
        Metric("field_accuracy"),
        Metric("valid", right_or_wrong=True),
    )
    answer_format = "one JSON value"
    default_method = "verbatim"
    takes_objects = True

    json_schema: Annotated[dict[str, Any], AfterValidator(_checked_schema)] | None = None
    constrained: bool = True

    def constraint(self) -> str:
        return json.dumps(self.json_schema) if self.json_schema and self.constrained else ""

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        try:
            found = _calls(reply, problem) if problem.tools else final_json(reply)
            answer: Answer = storable_json(found)
        except (ValueError, RecursionError):
            return None
        return answer

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        if prediction is None:
            return {metric.name: 0 for metric in self.metrics}
        given, wanted = _fields(prediction), _fields(sample.gold)
        right = sum(given.get(path) == value for path, value in wanted.items())
        return {
            "exact_match": given == wanted,
            "field_accuracy": right / len(given | wanted),
            "valid": not any(self._faults(prediction, sample.problem)),
        }

    def same_answer(self, a: Answer, b: Answer, problem: Problem) -> bool:
        return _fields(a) == _fields(b)

    def format_gold(self, sample: Sample) -> str:
        return json.dumps(sample.gold, ensure_ascii=False)

    def read_gold(self, draft: Draft) -> Sample:
        from referencing.exceptions import Unresolvable

        row, column, problem = draft.row, draft.gold_column, draft.sample.problem
        gold = row.json(column)
        if problem.tools and (gold := tool_calls(gold or [])) is None:
            raise row.error(f'{column!r} is no call. Write {{"name": ..., "arguments": {{...}}}}.')
        if gold is None:
            raise row.error(f"{column!r} is empty. Fill it in, or remove the row.")
        try:
            for schema in _tools(problem).values():
                _checked_schema(schema)
            # Parquet gives every object the fields of all, as nulls.
            faults = [next(self._faults(it, problem), "") for it in (gold, without_nulls(gold))]
        except (ValueError, Unresolvable) as error:
            raise row.error(f"a JSON schema is not valid: {error}") from None
        if all(faults):
            raise row.error(f"{column!r} does not fit its schema: {faults[0]}. Mend either.")
        return replace(draft.sample, gold=gold)

    def _faults(self, value: Any, problem: Problem) -> Iterator[str]:
        """Say how the value breaks the schema, or how the calls break their tools' own."""
        if not problem.tools:
            yield from (
                it.message for it in _validator_of(self.json_schema or {}).iter_errors(value)
            )
            return
        tools = _tools(problem)
        for call in value:
            if call["name"] not in tools:
                yield f"there is no tool {call['name']!r}"
            else:
                errors = _validator_of(tools[call["name"]]).iter_errors(call["arguments"])
                yield from (error.message for error in errors)


def final_json(reply: Reply) -> Any:
    """Return the reply's JSON: all of it, its last fenced block, or its longest object or list."""
    text, finished = reply.text.rpartition("Final Answer:")[2], reply.finish == "stop"
    for candidate in (reply.text, text, *reversed(_FENCED.findall(reply.text))):
        with suppress(ValueError):
            value = _DECODER.decode(candidate.strip())
            # What was cut off at `4` may have been going on to `42`.
            return value if finished or isinstance(value, dict | list) else None
    found = reversed([*_values(text)] if finished else [])
    return max(found, key=lambda pair: len(pair[1]), default=(None, ""))[0]


def _values(text: str) -> Iterator[tuple[Any, str]]:
    """Give each object and list with its text, but none from inside one that is broken."""
    at = 0
    for _ in range(_TRIES):
        if not (opening := _OPENING.search(text, at)):
            return
        try:
            value, at = _DECODER.raw_decode(text, opening.start())
            yield value, text[opening.start() : at]
        except json.JSONDecodeError:
            at = _end_of_brackets(text, opening.start())


def _end_of_brackets(text: str, start: int) -> int:
    depth = 0
    for bracket in re.finditer(r"[][{}]", text[start:]):
        if not (depth := depth + (1 if bracket[0] in "[{" else -1)):
            return start + bracket.end()
    return len(text)


def _calls(reply: Reply, problem: Problem) -> Sequence[Any] | None:
    """Return the calls that the reply makes, or None if it tries to make one that is unreadable."""
    if reply.tool_calls:
        return tool_calls([*map(vars, reply.tool_calls)])
    calls: list[Any] = []
    rest = reply.text
    for value, written in _values(reply.text):
        if found := tool_calls(value):
            calls, rest = calls + found, rest.replace(written, "")
    if '"name":' in rest:
        return None
    if calls:
        return tool_calls(calls)
    # A tool's name before a bracket, a tag or an object is a call too.
    named = (rf"\b{re.escape(name)}(?:[(<>\[]|\s*(?:```\w*\s*)?\{{)" for name in _tools(problem))
    has_tried = _CALL_MARKUP.search(rest) or any(re.search(it, rest) for it in named)
    return [] if reply.finish == "stop" and rest.strip() and not has_tried else None


def _tools(problem: Problem) -> dict[str, Any]:
    """Map each tool's name to the schema of its arguments."""
    functions = (tool["function"] for tool in json.loads(problem.tools or "[]"))
    return {function["name"]: function.get("parameters", {}) for function in functions}


def _fields(value: Any, path: tuple[object, ...] = ()) -> dict[object, object]:
    """Map the path of each innermost value to what is compared. A null field counts as absent."""
    if isinstance(value, dict):
        inner = [(name, it) for name, it in value.items() if it is not None]
    else:
        inner = list(enumerate(value)) if isinstance(value, list) else []
    if inner:
        return {key: it for name, part in inner for key, it in _fields(part, (*path, name)).items()}
    if isinstance(value, str):
        value = unicodedata.normalize("NFC", value)
    elif isinstance(value, dict):
        # Any fields that it has are null.
        value = {}
    # In Python, True equals 1.
    return {path: (isinstance(value, bool), value)}
