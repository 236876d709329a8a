"""Finds the numbers of the segments that a reply calls wrong."""

import re

from ray_eval.core.generation import Reply
from ray_eval.scoring.final_text import final_text
from ray_eval.scoring.markers import narrow

_FLAGS = re.IGNORECASE | re.VERBOSE
_WRONG = r"(?: (?:factual(?:ly)?[ ])? (?:errors?|incorrect|wrong|false|inaccurate) )"
_NONE = re.compile(
    rf"""
      (?: none | no[ ]{_WRONG} | no[ ]segments? | there[ ]are[ ]no[ ]{_WRONG} | n/a
        | all[ ](?:(?:the[ ])?segments[ ])? (?:are[ ])? (?:factually[ ])? (?:correct|factual|true)
      ) \b (?! .* \b(?:but|except|apart|other[ ]than|correct|factual[.]|true)\b .* \d )
      (?! [ ](?:of[ ]\w+[ ](?:\w+[ ])?)? (?:is|are)[ ](?:correct|factual|true)\b )
    | \[[ ]*\] | 0 \.? $
    """,
    _FLAGS,
)
_RANGE = r"(\d{1,4}) (?: (?: - | [ ](?:-|to|through)[ ] ) (\d{1,4}) )? (?!\d|\.\d)"
_ITEM = rf"(?:segments?[ ])? \#? [\[(]? {_RANGE} [\])]?"
_LIST = re.compile(
    rf"""
    (?P<numbers> {_ITEM} (?: (?: [,;]?[ ]+(?:and|&)[ ] | [,;][ ]* | [ ]+ ) {_ITEM} )* )
    (?: [ ] (?:is|are|has|have|contains?) [ ] (?:an?[ ])? {_WRONG} )?
    # A remark may follow, but not one that goes on to other segments.
    (?: \.? $ | (?: \.[ ] | [ ]\( | ,?[ ](?:because|since|as)[ ] ) (?! .* \bsegments?[ ]\d ) )
    """,
    _FLAGS,
)
_NUMBERED = re.compile(r"\d{1,4}[.)] ")


def final_segments(reply: Reply, count: int) -> list[int] | None:
    """From 1, in order. Numbers above `count` name nothing, and are passed over."""
    text = narrow(final_text(reply) or "").replace('"', "").replace("'", "").strip()
    if _NONE.match(text):
        return []
    # A reply that goes through the segments in a numbered list names none by doing so.
    enumerates = _NUMBERED.match(text) and reply.text.lstrip("*# \n").startswith(text[:2])
    if enumerates or not (listed := _LIST.match(text)):
        return None
    ranges = re.findall(_RANGE, listed["numbers"], _FLAGS)
    named = {n for first, last in ranges for n in range(int(first), int(last or first) + 1)}
    return sorted(named & set(range(1, count + 1))) or None
