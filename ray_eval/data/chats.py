"""Conversations, tools and tool calls, in the forms in which data sets hold them."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from ray_eval.core.generation import Message
from ray_eval.core.rows import Row

# OpenAI's names, and ShareGPT's.
_ROLES: dict[str, Literal["system", "user", "assistant"]] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt"), "assistant"),
}


@dataclass(frozen=True)
class Chat:
    # Whatever system messages open it.
    system: str = ""
    history: tuple[Message, ...] = ()
    # The user's last turn, and the text or the tool calls of an assistant's turn after that.
    question: str = ""
    answer: Any = None


def read_chat(row: Row, column: str, *, goes_on: bool) -> Chat:
    """If it `goes_on` with a question from elsewhere, all of its turns are history."""
    listed = row.json(column) or []
    if not (isinstance(listed, list) and all(isinstance(turn, dict) for turn in listed)):
        raise row.error(f'{column!r} must be a list such as [{{"role": "user", "content": "Hi"}}].')
    last_turn = listed[-1] if listed and not goes_on else {}
    calls = last_turn.pop("tool_calls", None) or last_turn.pop("function_call", None)
    turns = [_message(row, f"turn {n} of {column!r}", it) for n, it in enumerate(listed, 1)]
    opening = next((at for at, turn in enumerate(turns) if turn.role != "system"), len(turns))
    system, turns = "\n\n".join(turn.content for turn in turns[:opening]), turns[opening:]
    if goes_on:
        return Chat(system, tuple(turns))
    last = turns.pop().content if turns and turns[-1].role == "assistant" else None
    if not (turns and turns[-1].role == "user" and turns[-1].content.strip()):
        raise row.error(f"{column!r} asks nothing. End it with a user's turn, or with the answer.")
    return Chat(system, tuple(turns[:-1]), turns[-1].content, calls or last)


def _message(row: Row, place: str, turn: dict[str, Any]) -> Message:
    role = str(turn.get("role") or turn.get("from")).lower()
    if role in ("tool", "function") or turn.get("tool_calls") or turn.get("function_call"):
        raise row.error(f"{place} is of an earlier tool call. End the row at its first call.")
    if role not in _ROLES:
        raise row.error(f"{place} has the role {role!r}. Use system, user or assistant.")
    if turn.keys().isdisjoint(("content", "value")) and role != "assistant":
        raise row.error(f"{place} has no `content`. Add it.")
    content = turn.get("content") or turn.get("value") or ""
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise row.error(f"{place} holds more than text. Remove that part, or the row.")
    return Message(_ROLES[role], "\n".join(map(str, texts)))


def read_tools(row: Row, column: str) -> str:
    """Return the row's tools as JSON in OpenAI's form. The file may also have Anthropic's."""
    given, tools = without_nulls(row.json(column) or []), []
    for function in map(_unwrapped, given if isinstance(given, list) else [given]):
        if "input_schema" in function:
            function["parameters"] = function.pop("input_schema")
        schema = function.get("parameters") or {"type": "object"}
        if not (isinstance(function.get("name"), str) and isinstance(schema, dict)):
            raise row.error(f"{column!r} must list tools, each with a `name` and `parameters`.")
        if schema.get("type") != "object":
            raise row.error(
                f"the `parameters` of {function['name']} must be a JSON schema such as "
                '{"type": "object", "properties": {...}}.'
            )
        tools.append({"type": "function", "function": function})
    return json.dumps(tools, ensure_ascii=False)


def tool_calls(value: Any) -> list[Any] | None:
    """Return one call or a list of them as names and arguments, or None if that is no call."""
    calls = []
    for call in map(_unwrapped, value if isinstance(value, list) else [value]):
        arguments = call.get("arguments", call.get("parameters"))
        if isinstance(arguments, str):
            with suppress(ValueError):
                arguments = json.loads(arguments or "{}")
        if not (isinstance(call.get("name"), str) and isinstance(arguments, dict)):
            return None
        calls.append({"name": call["name"], "arguments": arguments})
    # Calls that are made at once have no order.
    return sorted(calls, key=lambda call: json.dumps(without_nulls(call), sort_keys=True))


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: without_nulls(it) for name, it in value.items() if it is not None}
    return [*map(without_nulls, value)] if isinstance(value, list) else value


def _unwrapped(item: Any) -> dict[str, Any]:
    function = item.get("function", item) if isinstance(item, dict) else None
    return function if isinstance(function, dict) else {}
