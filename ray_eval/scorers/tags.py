"""Scores a tag for each word of a sentence, however many tags a reply gives."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import count, pairwise
from typing import ClassVar

from pydantic import JsonValue

from ray_eval.core.cell import Flag
from ray_eval.core.generation import Reply
from ray_eval.core.row_errors import map_rows
from ray_eval.core.rows import Row
from ray_eval.core.sample import Answer, Flagged, Problem, Sample, texts
from ray_eval.core.scorer import Draft, Metric, Scorer, Scores, label_counts
from ray_eval.scorers.extract.text import MARKERS_TRIED, LongAnswer, long_answers
from ray_eval.scorers.labels import known_labels

# Tags by word number from 1, and then those of no word. None is a tag that is not in the set.
Tagged = dict[int, str | None]
# A word's syllables in lower case. Punctuation has none.
Syllables = tuple[str, ...]

_NUMBERED = re.compile(r"(?:[^\d:]{1,20}:)?\W{0,8}(\d{1,4})(?:[.,):\]|*-]{1,3}|\s)(.*)")
_BELOW_HEADER = re.compile(r"\|[ :]*--")
_SUB_ITEM = re.compile(r"\n[ \t]{1,8}[-*•] (?!\d)")
_REMARK = re.compile(r"\([^()]*\)[\W_]*$")
_TOKEN = re.compile(r"[^\W_]+")
# Longer ones are prose, and more than so many a word are a model that repeats itself.
_LONGEST_ENTRY = 300
_ENTRIES_A_WORD = 4


class Tags(Scorer):
    name = "tags"
    summary = "The gold's tag for each word"
    version = 3
    metrics: ClassVar[Sequence[Metric]] = (
        Metric("accuracy", "right / words"),
        Metric("macro_f1", "macro_f1"),
    )
    # This is about 16 tokens for each of up to 105 words.
    max_tokens = 2048
    marks_prompt = True

    labels: tuple[str, ...] = ()

    def parse(self, reply: Reply, problem: Problem) -> Answer | Flagged:
        words = _words_in(problem)
        tagged = final_tags(reply, words, problem.labels or self.labels)
        return None if tagged is None else _one_for_each(tagged, len(words))

    def parse_prediction(self, items: list[JsonValue], problem: Problem) -> Answer | Flagged:
        tags = problem.labels or self.labels
        if any(isinstance(item, int | float | dict | list) for item in items):
            raise ValueError(f"give a list of the tags' names, such as {tags[0]!r}.")
        if len(items) < 2:
            return self.parse(Reply("".join(map(str, items)), "stop"), problem)
        known = {tag.casefold(): tag for tag in tags}
        tagged = {n: known.get(str(item).strip().casefold()) for n, item in enumerate(items, 1)}
        return _one_for_each(tagged, len(_words_in(problem))) if any(tagged.values()) else None

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        gold = texts(sample.gold)
        given = prediction if isinstance(prediction, list) else [None] * len(gold)
        pairs = list(zip(given, gold, strict=True))
        counts = label_counts(([str(tag)] if tag else [], [right]) for tag, right in pairs)
        return {"words": len(gold), "right": sum(tag == right for tag, right in pairs), **counts}

    def format_gold(self, sample: Sample) -> str:
        lines = zip(sample.problem.question.split("\n"), texts(sample.gold), strict=True)
        return "\n".join(map(" ".join, lines))

    def read_golds(self, drafts: Sequence[Draft]) -> list[Sample]:
        written = map_rows(lambda draft: _cell_words(draft.row, draft.gold_column), drafts)
        labels, golds = known_labels(self.labels, drafts, written)
        asked = (
            "a list of all the words, from the next line on, each line with a word's number, the "
            f'word and its tag, as in "1. word {labels[0]}". The tags are: {", ".join(labels)}'
        )

        def sample(draft: Draft, gold: Sequence[str]) -> Sample:
            if len(words := _cell_words(draft.row, draft.prompt_column)) != len(gold):
                raise draft.row.error(f"{len(words)} words have {len(gold)} tags. Give each one.")
            question = numbered(words)
            return draft.completed(
                [*gold], question=question, answer_format=asked, heading="Words", labels=labels
            )

        return map_rows(sample, drafts, golds)


class PartsOfSpeech(Tags):
    """VLUE's protocol, in which macro-F1 comes first."""

    metrics = tuple(replace(it, unit="fraction") for it in reversed(Tags.metrics))


@dataclass(frozen=True, slots=True)
class _Entry:
    number: int | None
    word: Syllables
    tag: str | None


def final_tags(reply: Reply, words: Sequence[str], tags: Collection[str]) -> Tagged | None:
    """Return None if no word has a tag, or if the reply was cut off before its last word."""
    if odd := [tag for tag in tags if not _TOKEN.fullmatch(tag)]:
        return _with_stand_ins(reply, words, tags, odd)
    reader, partial = _Reader(words, tags), None
    for answer in long_answers(reply):
        tagged = _aligned(reader.entries(answer), reader.words)
        if any(tagged.values()) and (answer.finished or len(words) in tagged):
            # If a marker begins every line, each of the last few announces only a few words.
            if len(tagged) > MARKERS_TRIED or len(tagged) == len(words):
                return tagged
            partial = max(partial or {}, tagged, key=len)
    return partial


def _with_stand_ins(
    reply: Reply, words: Sequence[str], tags: Collection[str], odd: Sequence[str]
) -> Tagged | None:
    """A tag such as "B-PER", "PRP$" or "." is no token, so one stands in for it."""
    stand_ins = {f"tag{number}x": tag for number, tag in enumerate(sorted(odd, key=len)[::-1])}
    text = reply.text
    for stand_in, tag in stand_ins.items():
        # Punctuation is a tag only where it ends a line.
        around = r"(?<![\w-]){}(?![\w$-])" if _TOKEN.search(tag) else r"(?<=[ \t]){}(?=[ \t]*$)"
        text = re.sub(around.format(re.escape(tag)), stand_in, text, flags=re.I | re.M)
    usual = [tag for tag in tags if tag not in odd]
    tagged = final_tags(replace(reply, text=text), words, [*usual, *stand_ins])
    return tagged and {number: stand_ins.get(tag or "", tag) for number, tag in tagged.items()}


def _aligned(entries: Sequence[_Entry], words: Sequence[Syllables]) -> Tagged:
    """Align tags by number, the first answer counting, unless the reply has lost count."""
    syllables = set[str]().union(*words)
    named = [entry for entry in entries if entry.word and syllables.issuperset(entry.word)]
    by_number = dict(enumerate(words, 1))
    if all(by_number.get(entry.number or 0) == entry.word for entry in named):
        if any(entry.number is not None for entry in entries):
            numbered = [*named, *entries][::-1]
            return {it.number: it.tag for it in numbered if it.number is not None}
        return dict(enumerate((entry.tag for entry in entries), 1))
    tagged: Tagged = {}
    spare = count(len(words) + 1)
    matcher = SequenceMatcher(None, words, [entry.word for entry in entries], autojunk=False)
    for _, start, stop, first, last in matcher.get_opcodes():
        # Within a stretch that is spelled otherwise, by position.
        numbers = iter(range(start + 1, stop + 1))
        tagged |= {next(numbers, None) or next(spare): it.tag for it in entries[first:last]}
    return tagged


class _Reader:
    def __init__(self, words: Sequence[str], tags: Collection[str]) -> None:
        self.words = [*map(_syllables, words)]
        self._spelled = set(tags)
        self._tags = {tag.casefold(): tag for tag in tags}
        self._vocabulary = set(self.words) - {()}
        self._syllables = set[str]().union(*self.words)

    def entries(self, answer: LongAnswer) -> list[_Entry]:
        """Give an entry for each line, or those of one line if the lines hold too few tags."""
        # "Nu" may be the start of "Num", so a line that was cut off is none.
        lines = _SUB_ITEM.sub(" ", answer.text).split("\n")[: None if answer.finished else -1]
        lines = [line for line, below in pairwise([*lines, ""]) if not _BELOW_HEADER.match(below)]
        fullest = max(lines, key=lambda it: len(self._tag_ends(it)), default="")
        by_line, in_line = self._listed(lines), self._listed(self._items(fullest))
        lined, inlined = (sum(bool(entry.tag) for entry in it) for it in (by_line, in_line))
        return in_line if lined < inlined and lined <= len(self.words) / 2 else by_line

    def _items(self, line: str) -> list[str]:
        tokens = _syllables(line)
        others = {token for token in tokens if token not in self._tags}
        if not any(token.isdigit() or token in self._syllables for token in others):
            return [*tokens]
        return [line[start:end] for start, end in pairwise([0, *self._tag_ends(line)])]

    def _tag_ends(self, line: str) -> list[int]:
        """Find where tags end, but not at a word that is only spelled like a tag."""
        return [
            token.end()
            for token, after in pairwise([*_TOKEN.finditer(line), None])
            if token
            and token[0] in self._spelled
            and not (after and after[0] in self._spelled and _syllables(token[0]) in self.words)
        ]

    def _listed(self, lines: Sequence[str]) -> list[_Entry]:
        lines = [line for line in lines if line.strip() and len(line) <= _LONGEST_ENTRY]
        bare = [entry for line in lines if (entry := self._entry(None, line))]
        matches = filter(None, map(_NUMBERED.match, lines))
        numbered = [entry for it in matches if (entry := self._entry(int(it[1]), it[2]))]
        # A few lines begin with a number because their word does.
        entries = numbered if 2 * len(numbered) > len(bare) else bare
        # Prose may hold a few words that are spelled like tags.
        is_list = entries is numbered or 2 * sum(bool(it.tag) for it in entries) >= len(entries)
        return entries[: _ENTRIES_A_WORD * len(self.words)] if is_list else []

    def _entry(self, number: int | None, text: str) -> _Entry | None:
        """Read a line's entry, or return None if it is no part of the list."""
        tokens = _syllables(text)
        own = self.words[number - 1 : number] if number else []
        for spoken in (_syllables(_REMARK.sub("", text)), tokens):
            # The word alone is no tag, even if it is spelled like one.
            if spoken and [spoken] != own and (found := self._split(spoken)):
                return _Entry(number, *found)
        if [tokens] == own:
            return _Entry(number, tokens, None)
        # With a tag that is not in the set, it still takes its place.
        if tokens[:-1] in self._vocabulary or (len(tokens) == 1 and "```" not in text):
            return _Entry(number, tokens[:-1], None)
        return None

    def _split(self, spoken: Syllables) -> tuple[Syllables, str] | None:
        """Split into the word and its tag, which as a rule comes last."""
        prefixes = (spoken[:end] for end in range(len(spoken) - 1, 0, -1))
        if word := next((it for it in prefixes if it in self._vocabulary), ()):
            after = spoken[len(word)]
            # What follows it is its tag, unless the model has joined the next word to it.
            readings = [(word, after)] * (after not in self._syllables) + [(word, spoken[-1])]
            readings.append((word, after))
        else:
            # A tag may come before its word, or before a remark on punctuation.
            word = spoken[1:] if spoken[1:] in self._vocabulary else ()
            readings = [(word, spoken[0])] * (spoken[0] not in self._syllables)
            readings.append((spoken[:-1], spoken[-1]))
        return next(((it, self._tags[tag]) for it, tag in readings if tag in self._tags), None)


def _syllables(text: str) -> Syllables:
    return tuple(_TOKEN.findall(text.casefold()))


def numbered(words: Iterable[str]) -> str:
    """Lay the words out as a question, one on each line."""
    return "\n".join(f"{number}. {word}" for number, word in enumerate(words, 1))


def _words_in(problem: Problem) -> list[str]:
    return [line.partition(" ")[2] for line in problem.question.split("\n")]


def _one_for_each(tagged: Tagged, count: int) -> Answer | Flagged:
    """Give a tag or None for each word, so that no reply changes what it is scored against."""
    numbers = range(1, count + 1)
    aligned: list[JsonValue] = [tagged.get(number) for number in numbers]
    return aligned if tagged.keys() == set(numbers) else Flagged(aligned, Flag.WRONG_LENGTH)


def _cell_words(row: Row, column: str) -> list[str]:
    """Read the words of a cell that is a list, or text with spaces between them."""
    items = [" ".join(item.split()) for item in row.lines(column)]
    if not (items and all(items)):
        raise row.error(f"{column!r} is empty, or has an empty item. Fill it in.")
    return items if items[1:] or isinstance(row.cells[column], list) else items[0].split()
