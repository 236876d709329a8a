"""Drops the problems that a base model goes on to set itself, after a Vietnamese prompt."""

import re
import unicodedata
from dataclasses import replace

from ray_eval.core.generation import Reply
from ray_eval.core.sample import Problem

# Of a text, to tell a restatement from another problem.
_OPENING = 30


def own_turn(reply: Reply, problem: Problem) -> Reply:
    """A problem begins as the prompt's did, but with another text."""
    text = unicodedata.normalize("NFC", reply.text)
    heading = f'{problem.heading}:\n"""\n' if problem.heading else "Đoạn văn 1:\n"
    own = unicodedata.normalize("NFC", [*problem.documents, problem.question][0])[:_OPENING]
    # Reasoning uses the same words, so they alone end the turn only once there is an answer.
    before, marker, _ = text.partition("Đáp án:")
    answered = len(before) if marker else len(text)
    for start in re.finditer(
        rf"\n(?:({re.escape(heading)})|{problem.heading or 'Câu hỏi'}:)", text
    ):
        if start.start() > answered or (start[1] and not text.startswith(own, start.end())):
            return replace(reply, text=text[: start.start()], finish="stop")
    return reply
