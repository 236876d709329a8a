"""Finds the answer in a reply, in three steps that never see the gold.

`own_turn` drops what is not the model's own answer. `find` gives the spans that the reply
announces. Then the scorer for that kind of answer, such as a number or a choice, reads a span.

The time is linear in the reply: the patterns that scan all of it repeat nothing without a bound,
and all others see only a few spans of bounded length.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

from ray_eval.core.generation import Reply, split_reasoning
from ray_eval.core.sample import HIGHLIGHT, Problem
from ray_eval.scorers.extract.markup import REACH, VALUE, VALUE_NEXT, Marker

_TOKEN = r"""
    (?<!`) (?: <[|｜] [\w▁:.-]{1,40} [|｜]?> | <\w{1,20}\|> | </s> | \[/?INST\]
             | <(?:\w{1,9}:)? (?: [eb]os | pad | (?:start|end)_of_\w{1,9} ) > )
"""
_ANY_TOKEN = re.compile(_TOKEN, re.VERBOSE)
# The tokens that open the model's own turn, which some servers leave in.
_OWN_HEADER = re.compile(
    rf"""
    \A (?: \s{{0,9}} (?! <\W?(?:end(?!_header)|eo[st]|im_end|s>) ) {_TOKEN}
           (?: (?:assistant|model|final) (?=[<\n]) )? ){{1,9}}
    """,
    re.VERBOSE,
)
_USERS_HEADER = re.compile(r"(?:[|｜]|turn)>user\b|<[|｜]user[|｜]>", re.IGNORECASE)
# GLM's tokens around its answer.
_BOX_TOKENS = {"<|begin_of_box|>": "<answer>", "<|end_of_box|>": "</answer>"}
# So many characters of a text tell a restatement of it from another text.
_OPENING = 30

_FLAGS = re.IGNORECASE | re.MULTILINE | re.VERBOSE
# Reasoning in tags that a prompt asks for. Unlike a model's own, a judge or a plug-in may read it.
_WORKING = re.compile("<(reasoning|analysis|scratchpad|reflection|think)>", re.IGNORECASE)
_HEADING = r"""
    ^ [\#*\[【 ]{{0,6}} (?:(?:next|new)[ ])? (?:{})
    (?: [ \d]{{0,4}} (?: [*\]]{{0,3}} [:：\]】] | \*{{0,3}} $ ) | [ ]?\d{{1,3}} [*.)] )
"""
_QUESTION = re.compile(
    _HEADING.format(r"(?:question|problem|q)(?![ *]{0,4}$)|user|human|问题"), _FLAGS
)
_VALUE_ALONE = re.compile(r"[*($]{0,3}(?:-?[\d,.]{1,20}|[A-J])[*).]{0,3}\n")
# Between two answers: a heading that reasoning may use too, or a question that voices no doubt.
_ANOTHER_PROBLEM = re.compile(
    r"""
    \A .* \n (?: (?! \b(?:wait|but|however|hmm+|actually|let|i|we|why|check|verify|correct|right
                         |sense|alternatively)\b | 等等 | 但 ) [\s\S] ){12,400}? [?？] |
    """
    + _HEADING.format("question|problem|example|exercise|task|input|instruction|assistant|câu.hỏi"),
    _FLAGS,
)


def own_turn(reply: Reply, problem: Problem) -> Reply:
    """The turn ends at any special token, and at another problem in the prompt's layout."""
    # A later turn may have reasoning of its own, which would make this turn its preamble.
    user = _USERS_HEADER.search(reply.text)
    text = reply.text[: user.end()] if user else reply.text
    text = split_reasoning(text, cut_off=reply.finish == "length").answer
    for token, tag in _BOX_TOKENS.items():
        text = text.replace(token, tag)
    text = _OWN_HEADER.sub("", text)
    if token_found := _ANY_TOKEN.search(text):
        text = text[: token_found.start()]
    before = _before_prompts_layout(text, problem)
    ended = reply.finish == "length" and (token_found or before is not None)
    return replace(reply, text=before or text, finish="stop" if ended else reply.finish)


def without_working(text: str) -> str:
    """Drop reasoning in tags that a prompt has asked for, unless nothing else is there."""
    opening = _WORKING.search(text)
    _, closed, after = text.rpartition(f"</{opening[1]}>") if opening else ("", "", "")
    rest = text[: opening.start()] + after if opening and closed else ""
    return rest if rest.strip() else text


def next_problem(text: str, markers: Sequence[Marker], *, in_words: bool) -> int:
    """Find where the model, having answered, sets itself another problem, or else the end."""
    end = _QUESTION.search(text, _answered_at(text, markers, in_words))
    ends = [end.start() if end else len(text)]
    wordings = [text[it.start : it.end] for it in markers]
    # In a reply that asks itself smaller questions, only a final marker answers the problem.
    asks = markers and not markers[0].final and "?" in text[: markers[0].start]
    if wordings and wordings[0] in wordings[1:] and not asks:
        again = markers[wordings.index(wordings[0], 1)]
        if cue := _ANOTHER_PROBLEM.search(text[markers[0].end : again.start][:REACH]):
            ends.append(markers[0].end + cue.end())
    return min(ends)


def _answered_at(text: str, markers: Sequence[Marker], in_words: bool) -> int:
    """Find the first answer. A "Question:" before it restates the problem, or a part of it."""
    final = next((it for it in markers if it.final), None)
    if not final and (in_words or _VALUE_ALONE.match(text)):
        # The answer is on the first line.
        return len(text.partition("\n")[0])
    if not final:
        value = VALUE.search(text)
        return markers[0].end if markers else value.end() if value else len(text)
    question = _QUESTION.search(text, 0, final.start)
    # "A: 5" may define a symbol.
    earlier = (it.end for it in markers if it.end - it.start > len("A:") and not in_words)
    given = (at for at in earlier if question and at < question.start())
    return next((at for at in given if VALUE_NEXT.match(text, at)), final.end)


def _before_prompts_layout(text: str, problem: Problem) -> str | None:
    """Cut the reply where it lays out another text as the prompt does, or return None."""
    if problem.heading:
        heading, layout, own = problem.heading, '\n"""\n', problem.question
    elif problem.asked_in == "vi" and problem.documents:
        heading, layout, own = "Đoạn văn 1", "\n", problem.unmarked_documents[0]
    else:
        return None
    text, own = (unicodedata.normalize("NFC", it) for it in (text, own))
    opening = layout + own.replace(HIGHLIGHT, "")[:_OPENING]
    # Reasoning may use the heading too, or restate the problem, until there is an answer.
    answered = len(text.partition("Đáp án:")[0])
    for found in re.finditer(f"\n{re.escape(heading)}:", text):
        following = text[found.end() : found.end() + 4 * len(opening)].replace(HIGHLIGHT, "")
        is_another = following.startswith(layout) and not following.startswith(opening)
        if is_another or found.start() > answered:
            return text[: found.start()]
    return None
