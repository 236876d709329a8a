"""Finds the numbers of the segments that a reply calls wrong.

Part of a list would pass for all of it, so a reply that is not plainly one list gives none.
"""

import re
from collections import Counter
from collections.abc import Sequence

from pydantic import JsonValue

from ray_eval.core.generation import Reply
from ray_eval.core.sample import Answer, Problem, Sample, texts
from ray_eval.core.scorer import Metric, Scorer, Scores
from ray_eval.scorers.extract.markup import narrow
from ray_eval.scorers.extract.text import announced

_FLAGS = re.IGNORECASE | re.VERBOSE
_WRONG = r"(?: (?:factual(?:ly)?[ ])? (?:errors?|incorrect|wrong|false|inaccurate) \b )"
_RIGHT = r"(?: (?:factually[ ])? (?:correct|right|true|accurate|fine|no[ ]errors?|factual$) \b )"
_HAS = r"(?: is | are | has | have | (?:contain|hold)s? ) [ ] (?:an?[ ])?"
_NONE = re.compile(
    rf"""
      (?: none | no[ ]{_WRONG} | no[ ]segments? | there[ ]are[ ]no[ ]{_WRONG} | n/a
        | all[ ](?:(?:the[ ])?segments[ ])? (?:are[ ])? (?:{_RIGHT}|factual) ) \b
      (?! [,;]?[ ]*\d | .* \b(?:but|except|apart|other[ ]than)\b .* \d
        | [ ](?:of[ ]\w+[ ](?:\w+[ ])?)? (?:is|are)[ ]{_RIGHT} )
    | 0? \.? $
    """,
    _FLAGS,
)
_RANGE = r"(\d{1,4}) (?: (?: - | [ ](?:-|to|through)[ ] ) (\d{1,4}) )? (?!\d|\.\d)"
_ITEM = rf"(?:segments?[ ])? \#? {_RANGE}"
_LIST = re.compile(
    rf"""
    (?: (?:the[ ])? (?: {_WRONG}[ ]segments? | segments?[ ](?:with|that[ ]{_HAS})[ ]?{_WRONG} )
        (?: : | [ ]is | [ ]are:? ) [ ] )?
    (?P<numbers> {_ITEM} (?: (?: [,;]?[ ]+(?:and|&)[ ] | [,;][ ]* | [ ]+ ) {_ITEM} )* )
    (?: \.?$ | [ ]{_HAS}{_WRONG} | (?:[.:]|[ ]-)[ ] | ,?[ ](?:because|since|as)[ ] )
    """,
    _FLAGS,
)
_MENTION = re.compile(rf"(?: \bsegments?[ ] | [,;][ ] (?=\d+[ ]?[:-][ ]) ) {_RANGE}", _FLAGS)
_CALLED_RIGHT = re.compile(rf"(?: ^ | \( ) (?:is[ ])? {_RIGHT} [ ]? (?: [.,;:)] | $ )", _FLAGS)
_BULLET = re.compile(r"^(?:[-•*] +|\d{1,2}[.)] +(?=[Ss]egment ))")
_ASIDE = re.compile(r"(?<=\S) ?\([^()]*[A-Za-z][^()]*\)")
_DELIMITER = re.compile(r"""\\[(){}]|[\[\](){}$"'“”]""")


# By whether a segment is flagged, and whether it is an error. The positive class is the error.
_OUTCOMES = {(True, True): "tp", (True, False): "fp", (False, True): "fn", (False, False): "tn"}


class Segments(Scorer):
    """FELM's task: which numbered segments of a response hold an error."""

    name = "segments"
    version = 2
    metrics = (
        Metric("f1", "2 * tp / (2 * tp + fp + fn)", "fraction"),
        Metric("precision", "tp / (tp + fp)", "fraction"),
        Metric("recall", "tp / (tp + fn)", "fraction"),
        Metric("factual_f1", "2 * tn / (2 * tn + fp + fn)", "fraction"),
        Metric("balanced_accuracy", "(tp / (tp + fn) + tn / (tn + fp)) / 2", "fraction"),
        Metric(
            "response_f1",
            "2 * response_tp / (2 * response_tp + response_fp + response_fn)",
            "fraction",
        ),
    )
    answer_format = 'the numbers of those segments, separated by commas, or "none" if there is none'

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        numbers = final_segments(reply, len(problem.segments))
        return None if numbers is None else [*numbers]

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        """As in FELM's own code, a reply that cannot be read flags nothing."""
        flagged, errors = prediction or [], sample.gold
        assert isinstance(flagged, list)
        assert isinstance(errors, list)
        numbers = range(1, len(sample.problem.segments) + 1)
        segments = Counter(_OUTCOMES[number in flagged, number in errors] for number in numbers)
        response = _OUTCOMES[bool(flagged), bool(errors)]
        return {
            **{outcome: segments[outcome] for outcome in _OUTCOMES.values()},
            **{f"response_{outcome}": outcome == response for outcome in _OUTCOMES.values()},
        }

    def parse_prediction(self, items: list[JsonValue], problem: Problem) -> Answer:
        count = len(problem.segments)
        if (wrong := by_labels([*map(str, items)], count)) is not None:
            return [*wrong]
        if len(items) == 1 and isinstance(items[0], str) and not items[0].strip().isdigit():
            return self.parse(Reply.announcing(items[0]), problem)
        # A 0 or a repeat gives away labels written as 0 and 1, and numbers that count from 0.
        named = {str(item).strip().removesuffix(".0") for item in items}
        numbers: list[JsonValue] = [
            number for number in range(1, count + 1) if str(number) in named
        ]
        if len(numbers) != len(items):
            raise ValueError(
                f"give the wrong segments' numbers, from 1 to {count}, or {count} labels that are "
                "true for a factual segment and false for an error."
            )
        return numbers

    def format_gold(self, sample: Sample) -> str:
        return ", ".join(texts(sample.gold)) or "none"


def final_segments(reply: Reply, count: int) -> list[int] | None:
    """Return the segments' numbers, from 1 and in order. Those above `count` are ignored."""
    found = announced(reply)
    lines = [_BULLET.sub("", narrow(line)) for line in found.lines]
    if not lines or any(map(_CALLED_RIGHT.search, lines)):
        return by_labels(lines, count)
    bare = [_DELIMITER.sub("", _ASIDE.sub("", line)).strip() for line in lines]
    if _NONE.match(bare[0]):
        return []
    # Without a marker, further lines are the reasoning, and so is "1. The first claim ...".
    listed = bare if found.marked else [line for line in bare[:1] if not re.match(r"\d+\. ", line)]
    named = _listed(listed)
    if not named or not _numbers(_MENTION, "\n".join(lines)) <= named:
        return by_labels(lines, count)
    return sorted(named & set(range(1, count + 1))) or None


def _listed(lines: Sequence[str]) -> set[int]:
    named: set[int] = set()
    for line in lines:
        match = _LIST.match(line)
        if not match or _CALLED_RIGHT.match(line[match.end() :]):
            return set() if line[:1].isdigit() or match else named
        named |= _numbers(re.compile(_RANGE, _FLAGS), match["numbers"])
    return named


def _numbers(pattern: re.Pattern[str], text: str) -> set[int]:
    ranges = pattern.findall(text)
    return {n for first, last in ranges for n in range(int(first), int(last or first) + 1)}


def by_labels(lines: Sequence[str], count: int) -> list[int] | None:
    """Read a true or false for each segment, as FELM's data has them. True means factual."""
    labels = re.findall(r"\w+", " ".join(lines).lower())
    if len(labels) != count or not set(labels) <= {"true", "false"}:
        return None
    return [number for number, label in enumerate(labels, 1) if label == "false"]
