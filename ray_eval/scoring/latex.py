"""One spelling for what differs only in markup: `\\(\\dfrac{1}{2}\\)` is `\\frac{1}{2}`."""

import re

from ray_eval.scoring.markers import narrow
from ray_eval.scoring.rewriting import rewrites, rewritten

_MARKUP = rewrites(
    (r"(?<=\d)(?:,\\! ?|\\,)(?=\d{3}(?!\d))", "{,}"),
    # Python's power, and not Markdown's bold.
    (r"(?<=[\da-z)])\*\*(?=[\da-z(])", "^"),
    (r"\\?\$|\\[][()]|\*\*|`|\\(?:left|right|[bB]igg?[lr]?)(?![a-zA-Z])", ""),
    (r"\\[,;:! ]|\\q?quad|\\displaystyle|~", " "),
    (r"\\[dtc](frac|binom)", r"\\\1"),
    (r"\\([lg])e(?:q|qslant)?(?![a-zA-Z])", r"\\\1e "),
    (r"≤|<=", r"\\le "),
    (r"≥|>=", r"\\ge "),
    (r"\\%", "%"),
)
_WRAPPER = re.compile(
    r"\\(?:text(?:bf|it|rm)?|math(?:rm|bf|it)|mbox|boldsymbol|boxed) ?\{((?:[^{}]|\{[^{}]*\})*)\}"
)
_CONDITION = re.compile(
    r"""
    ,? [ ]* \(? (?: \\text\w*\{[ ]* )? (?: \bfor[ ] | \bwhere\b | \\forall | 其中 )
    # Cases are part of the answer.
    (?! .* \b(?:even|odd|otherwise)\b )
    .*? (?= ,?[ ]* (?:\\text\w*\{[ ]*)? \bor\b
          | (?: , | (?:\\text\w*\{[ ]*)? \band ) (?:[ }$(\\]|quad)* [a-z]\([a-z]\)[ ]?=
          | $ )
    """,
    re.VERBOSE,
)
# A space between digits is meant: `1 1/2` is not `11/2`.
_SPACE = re.compile(r"(?<!\d) | (?!\d)")
_ONE_CHARACTER = re.compile(r"(?<=[_^])\{(\w)\}")


def without_markup(text: str) -> str:
    """Keeps the commands that wrap text, by which units are known."""
    text = rewritten(narrow(text), _MARKUP)
    return " ".join(text.split()).rstrip(".。 ")


def without_conditions(text: str) -> str:
    """Without each "for all x" and "where k is an integer", up to the next answer."""
    return _CONDITION.sub("", text)


def unwrapped(text: str) -> str:
    """Without `\\text{...}` and its like around any part."""
    return _WRAPPER.sub(r"\1", _WRAPPER.sub(r"\1", text)).strip()


def spelling(text: str) -> str:
    """For comparing, not for reading."""
    spaced = " ".join(unwrapped(without_markup(text)).replace("{,}", ",").split())
    return _ONE_CHARACTER.sub(r"\1", _SPACE.sub("", spaced))
