"""Drops the problems that a base model goes on to set itself, after a quoted or Vietnamese one."""

import re
import unicodedata
from dataclasses import replace

from ray_eval.core.generation import Reply
from ray_eval.core.sample import MARK, Problem
from ray_eval.scoring.markers import REACH

# Of a text, to tell a restatement from another problem.
_OPENING = 30


def own_turn(reply: Reply, problem: Problem) -> Reply:
    """A problem begins as the prompt's did, but with another text."""
    text = unicodedata.normalize("NFC", reply.text)
    heading = f'{problem.heading}:\n"""\n' if problem.heading else "Đoạn văn 1:\n"
    texts = [problem.question] if problem.heading else [*problem.unmarked_documents, ""]
    own = unicodedata.normalize("NFC", texts[0])[:_OPENING]
    # Reasoning uses the same words, so they alone end the turn only once there is an answer.
    before, marker, _ = text.partition("Đáp án:")
    answered = len(before) if marker else len(text)
    for start in re.finditer(
        rf"\n(?:({re.escape(heading)})|{problem.heading or 'Câu hỏi'}:)", text
    ):
        following = text[start.end() : start.end() + REACH]
        is_own = following.startswith(own) or following.replace(MARK, "").startswith(own)
        if start.start() > answered or (start[1] and not is_own):
            return replace(reply, text=text[: start.start()], finish="stop")
    return reply
