"""Finds a tag for each word of a sentence, however many a reply gives."""

import re
from collections.abc import Collection, Sequence

from ray_eval.core.generation import Reply
from ray_eval.scoring.final_text import LongAnswer, long_answers

# By a word's number from 1. None stands for a tag that is not in the set.
Tagged = dict[int, str | None]

_NUMBERED = re.compile(r"[\s|*•\-\[(]{0,6}(\d{1,4})(?!\d)(?:[.):\]|*]{1,3}|\s)(.*)")
_NEXT_NUMBER = re.compile(r"[,;]? (?=\d{1,4}[.)] )")
# Fences, rules and the lines that introduce a list.
_NO_ENTRY = re.compile(r"\s*(?:```\w*|[-|:=\s]{3,}|.*\w.*:[*\s]*|</?answer>)?\s*")
_REMARK = re.compile(r"\([^()]*\)[\W_]*$")
_TOKEN = re.compile(r"[^\W_]+")
_AFTER_SLASH = re.compile(r"[/_]([A-Za-z]+)(?=[\s,;\"']|$)")
# Longer ones are prose.
_LONGEST_ENTRY = 300


def final_tags(reply: Reply, words: Sequence[str], tags: Collection[str]) -> Tagged | None:
    """By number, where the first answer counts; without numbers, by position.

    None if no word has a tag, or if the reply was cut off before its last word.
    """
    known = {tag.casefold(): tag for tag in tags}
    for answer in long_answers(reply):
        tagged = _tagged(_entries(answer), words, known)
        if any(tagged.values()) and (answer.finished or len(words) in tagged):
            return tagged
    return None


def _entries(answer: LongAnswer) -> list[str]:
    # "Nu" may be the start of "Num", so a line that was cut off is none.
    lines = answer.text.split("\n")[: None if answer.finished else -1]
    entries = [it for it in lines if len(it) > _LONGEST_ENTRY or not _NO_ENTRY.fullmatch(it)]
    return _NEXT_NUMBER.split(entries[0]) if len(entries) == 1 else entries


def _tagged(entries: Sequence[str], words: Sequence[str], known: dict[str, str]) -> Tagged:
    def word(number: int) -> str:
        return words[number - 1] if 0 < number <= len(words) else ""

    def tag(number: int, entry: str) -> str | None:
        return _tag(entry, word(number), known)

    numbered = {n: it for n, it in enumerate(map(_NUMBERED.match, entries), 1) if it}
    # A line may begin with a number because its word does.
    numbers = [int(it[1]) for n, it in numbered.items() if not word(n).startswith(it[1])]
    if numbers[:2] == [1, 2] or 2 * len(numbers) >= len(entries):
        return {int(it[1]): tag(int(it[1]), it[2]) for it in reversed(numbered.values())}
    if len(entries) == 1 and len(words) > 1:
        given = _in_one_line(entries[0], known)
    else:
        given = [tag(number, entry) for number, entry in enumerate(entries, 1)]
    # Prose may hold a few words that are spelled like tags.
    return dict(enumerate(given, 1)) if 2 * given.count(None) <= len(given) else {}


def _tag(entry: str, word: str, known: dict[str, str]) -> str | None:
    """What follows the word, which may itself be spelled like a tag; else the line's end."""
    spoken = _TOKEN.findall(word.casefold())
    for text in (_REMARK.sub("", entry[:_LONGEST_ENTRY]), entry[:_LONGEST_ENTRY]):
        tokens = _TOKEN.findall(text.casefold())
        after = tokens[len(spoken) :]
        candidates = after[:1] + after[-1:] if tokens[: len(spoken)] == spoken else tokens[-1:]
        if found := [known[token] for token in candidates if token in known]:
            return found[0]
    return None


def _in_one_line(line: str, known: dict[str, str]) -> list[str | None]:
    """As `word/TAG word/TAG`, or as tags alone."""
    attached = _AFTER_SLASH.findall(line)
    return [known.get(it.casefold()) for it in (attached if attached[1:] else _TOKEN.findall(line))]
