"""The conditions that follow a mathematical answer, such as "where c > 0" and "for all x"."""

import re

from ray_eval.scoring.parsing.markup import rewriter, unwrapped, without_markup

_RELATION = re.compile(r"[<>=≤≥≠∈]|\\(?:[lgn]eq?|in)\b")
_CONDITION = re.compile(
    r"""
    ,? [ ]* \(? (?: \\text\w*\{[ ]* )? (?: \bfor[ ] | \bwhere\b | \\forall | 其中 )
    # Cases are part of the answer.
    (?! .* (?: \b(?:even|odd|otherwise)\b | \\end ) )
    .*? (?= ,?[ ]* (?:\\text\w*\{[ ]*)? \bor\b
          | (?: , | (?:\\text\w*\{[ ]*)? \band ) (?:[ }$(\\]|quad)* [a-z]\([a-z]\)[ ]?=
          | $ )
    """,
    re.VERBOSE,
)
# One case's condition, and then another value with a condition of its own.
_CASES = re.compile(
    rf"""
    \b(?:for|if|when)\b (?> [^,;]{{0,40}}? (?: {_RELATION.pattern} | \b(?:even|odd)\b ) )
    [^,;]{{0,40}}? (?: [,;] | \band\b ) [^,;]{{0,80}}? (?: [\d$)}}] | (?<![a-z])[a-z] )
    [ ]* (?:\\text\w*\{{[ ]*)? \b (?: for(?![ ]all) | if | when | otherwise ) \b
    """,
    re.VERBOSE,
)
_FUNCTION = re.compile(r"[a-z]\([a-z, ]+\) ?=")
_FOR_ALL = re.compile(r"(?:\bfor (?:all|every|each)\b|\\forall).*?(?=\b(?:where|with|for)\b|$)")
_KIND = re.compile(r"(?:non)?(?:positive|negative|zero)|integer|natural|(?:ir)?rational|prime")
_with_named_sets = rewriter(
    (r"\bnon[- ]", "non"),
    (r"(?<=[ZQR}])[_^]\{?\+\}?|正", " positive "),
    (r"(?:\\in|∈) ?(?:\\mathbb ?)?\{?[Zℤ]\}?|整数", " integer "),
    (r"(?:\\in|∈) ?(?:\\mathbb ?)?\{?[Nℕ]\}?|自然数", " natural "),
    (r"(?:\\in|∈) ?(?:\\mathbb ?)?\{?[Qℚ]\}?|有理数", " rational "),
    (r"(?:\\in|∈) ?(?:\\mathbb ?)?\{?[Rℝ]\}?", " real "),
)
_PROSE = re.compile(r"(?<![\\a-z])(?:[a-z]{3,}|is|an|if)\b|\\forall|[\u4e00-\u9fff]+")


def has_cases(text: str) -> bool:
    """Whether it gives a value for each of several cases, as "1 for x > 0, -1 for x < 0" does."""
    return bool(_CASES.search(text))


def conditions(text: str) -> list[str]:
    """Each condition, up to the next answer. Those of cases are part of the answer instead."""
    return [] if has_cases(text) else _CONDITION.findall(text)


def without_conditions(text: str) -> str:
    return text if has_cases(text) else _CONDITION.sub("", text)


def constraints(text: str) -> list[str]:
    """The relations that the conditions state, and the kinds of number that they name.

    After a function's formula, "for all x > 0" only repeats the domain that the question gave.
    """
    text = without_markup(text)
    # A bracket around a whole condition is no part of it.
    clauses = [re.sub(r"^[, ]*\((.*)\)$", r"\1", unwrapped(it)) for it in conditions(text)]
    if _FUNCTION.search(text):
        clauses = [_FOR_ALL.sub("", it) for it in clauses]
    stated = _with_named_sets(", ".join(clauses))
    relations = (part.strip(", ") for part in _PROSE.split(stated) if _RELATION.search(part))
    return list(dict.fromkeys([*relations, *_KIND.findall(stated)]))
