"""Scores one label for each sample, or several.

Labels are everyday words, so one counts only where it stands as the answer: at the start of the
line or after "is", and with nothing but other labels or a remark after it.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import ClassVar

from pydantic import JsonValue

from ray_eval.core.generation import Reply
from ray_eval.core.row_errors import map_rows
from ray_eval.core.sample import Answer, Problem, Sample, texts
from ray_eval.core.scorer import Draft, Metric, Scorer, Scores, label_counts
from ray_eval.scorers.extract.markup import narrow
from ray_eval.scorers.extract.text import announced, bare, final_literal

_FLAGS = re.IGNORECASE | re.VERBOSE
_DECORATION = re.compile(r"""</?label>|[*_`"'“”‘’\[\]{}<>\#]|^(?:[-•]|\d{1,2}[.)])[ ]""", _FLAGS)
_AND = r"(?: (?:và|and) \b )"
_GAP = re.compile(rf"(?: [\s,;、/&+|.:()—和-] | {_AND} )*", _FLAGS)
_ENDS_NAME = re.compile(
    rf"[ ]* (?: $ | [^\w\s] | 和 | {_AND} | (?:vì|bởi|do|nhé|ạ|because|since)\b )", _FLAGS
)
_LEAD_IN = re.compile(
    r"""^ | [:(] | \b (?: (?:is|are)(?:[ ][a-z]+ly)? | as | label | option
                        | là | chọn | nhãn | đáp[ ]án | cảm[ ]xúc ) \b""",
    _FLAGS,
)
_DENIAL = re.compile(r"\b(?:không|chẳng|chưa|not|no|neither)\b|n't\b", _FLAGS)
_OR = re.compile(r"(?:hoặc|hay|or)\b(?:[ ]là)?", _FLAGS)
# Elsewhere "A:" announces an answer, but here it is about the label A.
_LETTER_A = re.compile(r"^([#*_ ]{0,6}A[*_ ]{0,4}):", re.MULTILINE)
# Neither -1 nor 1.5 is the label 1, and C++ is not C.
_OPENS = r"(?!(?<=\W-)\d|(?<=^-)\d|(?<=\.)\d)(?!(?<=[^\W和])\w)"
_CLOSES = r"(?![^\W和]|\.0*[1-9]|\+(?!\w))"
_LINES_READ = 20


# A column with more distinct values than this is hardly one of labels.
_MOST_FOUND = 200
_BETWEEN = re.compile(r"[,;|，；、]")


class Labels(Scorer):
    name = "labels"
    summary = "The gold's label, or with `several` its set of labels"
    version = 3
    metrics: ClassVar[Sequence[Metric]] = (
        Metric("accuracy", right_or_wrong=True),
        Metric("macro_f1", "macro_f1"),
    )

    labels: tuple[str, ...] = ()
    several: bool = False

    def read_golds(self, drafts: Sequence[Draft]) -> Iterator[Sample]:
        labels, golds = known_labels(self.labels, drafts, map_rows(self._written, drafts))
        listed = ", ".join(labels)
        asked = (
            f"each that applies, with commas between, of: {listed}"
            if self.several
            else f"one of: {listed}"
        )
        for draft, gold in zip(drafts, golds, strict=True):
            yield draft.completed(self._answer(gold), answer_format=asked, labels=labels)

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        reader = _reader(problem.labels or self.labels)
        # Names are first tried as they stand, since a label such as "C++" or "a, b" is no word.
        said = final_literal(reply) or ""
        words = _BETWEEN.split(said)
        # Lettered labels may run together, as in "BD".
        letters = [*said] if self.several and said.isupper() else words
        for names in ([said], [said.removesuffix(".")], [bare(said)], words, letters):
            if all(found := [reader.named(name.strip()) for name in names]):
                return self._answer([*filter(None, found)])
        # A list of single words, of which one is no label, is not right for the rest of them.
        is_list = self.several and words[1:] and all(len(it.split()) == 1 for it in words)
        if is_list and not all(reader.final(Reply.announcing(it)) for it in words):
            return None
        return self._answer(reader.final(reply) or [])

    def parse_prediction(self, items: list[JsonValue], problem: Problem) -> Answer:
        return self.parse(Reply.announcing(", ".join(map(str, items))), problem)

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        counts = label_counts([(texts(prediction or []), texts(sample.gold))])
        return {"accuracy": prediction == sample.gold, **counts}

    def format_gold(self, sample: Sample) -> str:
        return ", ".join(texts(sample.gold))

    def _written(self, draft: Draft) -> list[str]:
        row, column = draft.row, draft.gold_column
        written = row.texts(column) if row.typed and not self.several else row.lines(column)
        if not (written and all(written)):
            raise row.error(f"{column!r} is empty. Give each row a label, if need be `none`.")
        # A single label may itself look like a list, as [0, 5] does.
        first, *more = written if self.several else row.texts(column)
        if more and not self.several:
            raise row.error(
                f"{column!r} has several labels. "
                "Allow that with `scorer: {name: labels, several: true}`."
            )
        if more or not self.several:
            return [first, *more]
        listed = first[1:-1] if re.fullmatch(r"\[[^][]+\]", first) else first
        return [*filter(None, map(str.strip, _BETWEEN.split(listed)))] or [first]

    def _answer(self, labels: Sequence[str]) -> Answer:
        distinct = sorted(set(labels))
        if self.several:
            return [*distinct] or None
        return distinct[0] if len(distinct) == 1 else None


class NamedLabels(Labels):
    """VLUE's protocol: the labels are fixed, and a reply may call each by other names."""

    # Each label's other names.
    names: ClassVar[Mapping[str, Sequence[str]]]

    @cached_property
    def reader(self) -> "LabelReader":
        return LabelReader(self.names)

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        return self._answer(self.reader.final(reply) or [])

    def parse_prediction(self, items: list[JsonValue], problem: Problem) -> Answer:
        if re.fullmatch(r"[\d., ]+", ", ".join(map(str, items))):
            raise ValueError("give the labels' names, since numberings differ.")
        return super().parse_prediction(items, problem)


class LabelReader:
    """Each label has other names that a reply may use. A single letter must be a capital."""

    def __init__(self, names: Mapping[str, Sequence[str]]) -> None:
        self._labels = {
            name.casefold(): label for label, others in names.items() for name in (label, *others)
        }
        self._names = sorted(self._labels, key=len, reverse=True)
        spelled = (f"(?-i:{it.upper()})" if len(it) == 1 else re.escape(it) for it in self._names)
        self._name = re.compile(rf"{_OPENS}(?:({')|('.join(spelled)})){_CLOSES}", re.IGNORECASE)
        # What looks like decoration may be part of a label, as in "C#" or "<5".
        ornate = "|".join(re.escape(it) for it in self._names if _DECORATION.search(it))
        self._decoration = re.compile(f"({ornate or '(?!)'})|{_DECORATION.pattern}", _FLAGS)

    def named(self, name: str) -> str | None:
        return self._labels.get(name.casefold())

    def final(self, reply: Reply) -> list[str] | None:
        """Return the reply's labels in order, or None if it gives none or wavers between some."""
        found = announced(replace(reply, text=_LETTER_A.sub(r"\1.", reply.text)))
        lines = [self._decoration.sub(r"\1", narrow(line)).strip() for line in found.lines]
        lines = [line for line in lines if line]
        opening = [self._listed(line, 0) for line in lines[:_LINES_READ]]
        if not lines:
            return None
        if found.marked:
            labels = set[str]().union(*takewhile(bool, opening)) or self._stated(lines[0])
        elif len({frozenset(it) for it in opening if it}) > 1:
            # A reply that goes through the labels has picked none by doing so.
            labels = set() if opening[-1] and opening[-2] else self._stated(lines[-1])
        else:
            labels = opening[0] or self._stated(lines[-1]) or self._stated(lines[0])
            # A field or a line of its own, such as "Sentiment: positive".
            fields = {self.named(it.partition(": ")[2].strip(",. ")) for it in lines} - {None}
            labels = labels or (set(map(str, fields)) if len(fields) == 1 else set())
        return sorted(labels) or None

    def _stated(self, line: str) -> set[str]:
        if lone := self.named(line.strip("(). ")):
            return {lone}
        _, *turns = re.split(r"\b(?:but|however|nhưng)\b", line)
        if turns and (labels := self._stated(turns[-1])):
            return labels
        for lead_in in _LEAD_IN.finditer(line):
            clause = re.split(r"[.,;]|\b(?:mà|nên|but|so)\b", line[: lead_in.start()])[-1]
            if not _DENIAL.search(clause) and (labels := self._listed(line, lead_in.end())):
                return labels
        return set()

    def _listed(self, line: str, at: int) -> set[str]:
        """Return the labels that follow one another from `at`."""
        names = set()
        while name := self._next_name(line, at):
            at = name.end()
            # "B mâu thuẫn" names one label twice.
            if not (_ENDS_NAME.match(line, at) or self._name.match(line, at + 1)):
                break
            names.add(self._names[(name.lastindex or 0) - 1])
        other = _OR.match(line, _past_gap(line, at))
        if other and self._next_name(line, other.end()):
            return set()
        # Beside a label's own name, other words for labels are only a gloss.
        if own := {it for it in names if self._labels[it].casefold() == it}:
            names = own | {it for it in names if len(it) == 1}
        return {self._labels[name] for name in names}

    def _next_name(self, line: str, at: int) -> re.Match[str] | None:
        """A label such as "-1" begins within what is otherwise a gap."""
        found = (self._name.match(line, start) for start in range(at, _past_gap(line, at) + 1))
        return next(filter(None, found), None)


def _past_gap(line: str, at: int) -> int:
    gap = _GAP.match(line, at)
    assert gap
    return gap.end()


def known_labels(
    declared: Sequence[str], drafts: Sequence[Draft], golds: Sequence[Sequence[str]]
) -> tuple[tuple[str, ...], list[list[str]]]:
    """Return the labels, by default those of the golds, and the golds spelled as they are."""
    known = {keyword(it): unicodedata.normalize("NFC", it) for it in declared} or dict(
        sorted(spellings(label for gold in golds for label in gold).items())
    )

    def check(draft: Draft, gold: Sequence[str]) -> None:
        if strange := [label for label in gold if keyword(label) not in known]:
            raise draft.row.error(
                f"{draft.gold_column!r} has {strange[0][:60]!r}, which is not among the scorer's "
                f"`labels`: {', '.join(declared)}. Mend the row, or add it."
            )

    map_rows(check, drafts, golds)
    if not declared and not 1 < len(known) <= _MOST_FOUND:
        raise drafts[0].row.error(
            f"the column {drafts[0].gold_column!r} has {len(known):,} distinct value(s). "
            "Check `gold`, or list the scorer's `labels`."
        )
    return tuple(known.values()), [[known[keyword(it)] for it in gold] for gold in golds]


@lru_cache(maxsize=16)
def _reader(labels: tuple[str, ...]) -> LabelReader:
    taken = {label.casefold() for label in labels}
    return LabelReader(
        {
            label: sorted(it for it in _names(label) if it.strip() and it.casefold() not in taken)
            for label in labels
        }
    )


def _names(label: str) -> set[str]:
    if re.fullmatch(r"-?\d+", whole := keyword(label)):
        return {whole, f"{whole}.0"}
    # A reply loses its underscores with its markup, or may have spaces for them.
    return {label.replace("_", " "), label.replace("_", "")}


def keyword(text: str) -> str:
    """Return what stays the same when people type one label or subset in several ways."""
    folded = " ".join(narrow(unicodedata.normalize("NFC", text)).casefold().split())
    # A column of whole numbers may have been through a float type.
    return re.sub(r"^(-?\d+)\.0$", r"\1", folded.rstrip(".") or folded)


def spellings(texts: Iterable[str]) -> dict[str, str]:
    """Map each `keyword` to its commonest spelling. The order of rows has no say."""
    counts = Counter(texts)
    rarest_first = sorted(sorted(counts, reverse=True), key=counts.__getitem__)
    return {keyword(text): text for text in rarest_first}
