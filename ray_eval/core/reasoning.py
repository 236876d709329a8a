"""Tells a reply's reasoning from its answer, by the tags that models put around it."""

import re
from functools import cache
from typing import NamedTuple

# The tag that opens a block of reasoning, and one that closes it.
Tags = tuple[str, str]

_KNOWN: tuple[Tags, ...] = (
    *((f"<{name}>", f"</{name}>") for name in ("think", "thinking", "thought")),
    *((f"<{name}>", f"</{name}>") for name in ("seed:think", "mm:think", "ifm|think")),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>"),
    # Kimi K3, Inkling and Gemma 4.
    ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
    ("<|content_thinking|>", "<|content_text|>"),
    ("<|channel>thought", "<channel|>"),
    # gpt-oss, which may also go straight to its answer.
    ("<|channel|>analysis<|message|>", "assistant<|channel|>final<|message|>"),
    ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
)
# Kimi K3 wraps its answer in the same special tokens as its reasoning.
_WRAPPER = re.compile(r"<\|(?:open|close)\|>(?:response|message)<\|sep\|>")
_NOT_BLANK = re.compile(r"\S")


class Split(NamedTuple):
    reasoning: str
    answer: str
    # The opening tag of a block that the text ends in, if it does.
    unclosed: str = ""
    # Whether the text began inside a block, which its prompt must have opened.
    began_inside: bool = False


def tags_with(own: Tags | None) -> tuple[Tags, ...]:
    return (own, *_KNOWN) if own else _KNOWN


def split(text: str, own: Tags | None = None, *, cut_off: bool = False) -> Split:
    """`own` are the model's tags, if the job names them. A text with no tag is all answer."""
    closers, any_tag = _patterns(own)
    text = _WRAPPER.sub("", text)
    thoughts: list[str] = []
    # The text before each block, and after the last.
    between: list[str] = []
    start = at = 0
    unclosed, began_inside, never_closed = "", False, set()
    while not unclosed and (tag := any_tag.search(text, at)):
        before, at = text[start : tag.start()], tag.end()
        if tag[0] not in closers:
            began_inside |= not thoughts
            # A second closing tag may be a stray one after the answer.
            is_stray = bool(thoughts) and not _NOT_BLANK.search(text, at)
            thoughts.append("" if is_stray else before)
            between.append(before if is_stray else "")
        elif tag[0] not in never_closed and (end := closers[tag[0]].search(text, at)):
            thoughts.append(text[at : end.start()])
            between.append(before)
            at = end.end()
        elif cut_off or not before.rpartition("\n")[2].strip():
            thoughts.append(text[at:])
            between.append(before)
            unclosed, at = tag[0], len(text)
        else:
            # In the middle of a line of a finished reply, the tag is only being talked about.
            never_closed.add(tag[0])
            continue
        start = at
    if not thoughts:
        return Split("", text)
    preamble, *parts = (*between, text[start:])
    # The blank line after a block is not the answer's, and must not count as a stop string.
    answer = "\n".join(part.lstrip() for part in parts if part.strip())
    if answer:
        thoughts.insert(0, preamble)
    reasoning = "\n\n".join(thought.strip() for thought in thoughts if thought.strip())
    return Split(reasoning, answer or preamble.strip(), unclosed, began_inside)


@cache
def _patterns(own: Tags | None) -> tuple[dict[str, re.Pattern[str]], re.Pattern[str]]:
    """For each opening tag, what closes it; and what finds any tag."""

    def any_of(tags: set[str]) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, sorted(tags, key=len, reverse=True))))

    pairs = tags_with(own)
    closers = {first: any_of({end for it, end in pairs if it == first}) for first, _ in pairs}
    return closers, any_of({tag for pair in pairs for tag in pair})
