"""Finds the numbers of the segments that a reply calls wrong.

Part of a list would pass for all of it, so a reply that is not plainly one list gives none.
"""

import re
from collections.abc import Sequence

from ray_eval.core.generation import Reply
from ray_eval.scoring.parsing.markup import narrow
from ray_eval.scoring.parsing.text import announced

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


def final_segments(reply: Reply, count: int) -> list[int] | None:
    """From 1, in order. Numbers above `count` name nothing, and are passed over."""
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
    """As FELM's data and COFT's prompt have it: true or false for each, true being factual."""
    labels = re.findall(r"\w+", " ".join(lines).lower())
    if len(labels) != count or not set(labels) <= {"true", "false"}:
        return None
    return [number for number, label in enumerate(labels, 1) if label == "false"]
