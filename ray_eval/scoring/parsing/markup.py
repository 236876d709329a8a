"""Removes what only shapes a text: Markdown's bold, LaTeX's spacing and full-width forms."""

import re
from collections.abc import Callable, Iterator

# Full-width forms, and the dashes that stand for a minus. A full-width comma never groups digits.
_NARROW = str.maketrans(
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
    | dict.fromkeys("−‐‑‒–﹣", "-")
    | {"，": ", ", "\u3000": " ", "\r": ""}
)
# Each `**`, but none inside code or mathematics. Dollars that begin two amounts enclose nothing.
_STARS = re.compile(
    r"""
      ```[^`]*``` | `[^`\n]+` | \\\(.*?\\\) | \\\[.*?\\\] | \$ [^\s$] [^$\n]* (?<![\s*]) \$ (?!\d)
    | (?P<power> (?<=[\w)\]}]) \*\* (?=[-+]?[\w({\\]) | (?<=[\w)\]}][ ]) \*\* (?=[ ]-?[\w(]) )
    | (?P<opener> (?<=[\s(]) \*\* (?![\s.,;:!?)]|$) )
    | (?P<either> \*\* )
    """,
    re.VERBOSE | re.ASCII,
)
_WRAPPER = re.compile(
    r"\\(?:text(?:bf|it|rm|tt|sf|normal)?|math(?:rm|bf|it)|mbox|boldsymbol|boxed)"
    r" ?\{((?:[^{}]|\{[^{}]*\})*)\}"
)
# A space between digits is meant: `1 1/2` is not `11/2`.
_SPACE = re.compile(r"(?<!\d) | (?!\d)")
# Not the placeholder `<answer>` that a prompt shows.
_QUOTED = re.compile(r"""["“'*_]+(.*?)["”'*_]+\.?|<(?!.*answer)([^<>]+)>\.?""")
_EMOJI = re.compile(r"[\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]")
_ONE_CHARACTER = re.compile(r"(?<=[_^])\{(\w)\}")


def rewriter(*rules: tuple[str, str | Callable[[re.Match[str]], str]]) -> Callable[[str], str]:
    """A function that replaces each pattern in turn."""
    compiled = [(re.compile(pattern), replacement) for pattern, replacement in rules]

    def rewrite(text: str) -> str:
        for pattern, replacement in compiled:
            text = pattern.sub(replacement, text)
        return text

    return rewrite


_plain_latex = rewriter(
    # The space keeps the end of a matrix's row apart from a command after it.
    (r"\\\\(?:\[[\d.]+[a-z]{2}\])?", r"\\\\ "),
    (r"(?<=\d)(?:,\\! ?|\\,)(?=\d{3}(?!\d))", "{,}"),
    (r"(?<=[\w)\]}]) ?\*\* ?(?=[-+\w({\\])", "^"),
    (r"\\?\$|\\[][()]|`|\\boxed (?!\{)|\\(?:left|right|[bB]igg?[lr]?)(?:\.|(?![a-zA-Z]))", ""),
    (r"(?<!\\)\\[,;:! ]|\\q?quad|\\displaystyle|~", " "),
    (r"\\[dtc](frac|binom)", r"\\\1"),
    (r"\\([lgn])e(?:q|qslant)?(?![a-zA-Z])", r"\\\1e "),
    (r"≤|<=", r"\\le "),
    (r"≥|>=", r"\\ge "),
    (r"≠|(?<= )!=|\\not ?=", r"\\ne "),
    (r"\\%", "%"),
)


def narrow(text: str) -> str:
    return text.translate(_NARROW)


def without_bold(text: str) -> tuple[str, list[str]]:
    """The text without each pair of `**`, and what stood between them."""
    pairs, kept, at = list(_bold_pairs(text)) if "**" in text else [], "", 0
    for start, end in pairs:
        kept, at = kept + text[at:start] + text[start + 2 : end], end + 2
    return kept + text[at:], [text[start + 2 : end] for start, end in pairs]


def _bold_pairs(text: str) -> Iterator[tuple[int, int]]:
    """What looks like a power closes a pair only if nothing else does, as in `**2**nd`."""
    opened = power = None
    for stars in filter(lambda found: found.lastgroup, _STARS.finditer(text)):
        if stars["power"]:
            if opened is not None and "\n" not in text[opened : stars.start()]:
                power = power or stars.start()
        elif stars["either"] and opened is not None:
            yield opened, stars.start()
            opened = power = None
        else:
            if opened is not None and power:
                yield opened, power
            opened, power = stars.start(), None
    if opened is not None and power:
        yield opened, power


def unquoted(text: str) -> str:
    """Without emoji, and without quotation marks, italics or angle brackets around all of it."""
    quoted = _QUOTED.fullmatch(text := _EMOJI.sub("", text).strip())
    return "".join(quoted.groups("")) if quoted else text


def unmatched(text: str, brackets: str = "{}") -> Iterator[int]:
    """The place of each closing bracket that closes none opened in `text`."""
    depth = 0
    for found in re.finditer(rf"\\[\\{{}}]|[{brackets}]", text):
        if found[0] == brackets[1] and depth == 0:
            yield found.start()
        else:
            depth += (found[0] == brackets[0]) - (found[0] == brackets[1])


def without_markup(text: str) -> str:
    """LaTeX with no delimiters or spacing. It keeps `\\text{...}`, by which units are known."""
    return " ".join(_plain_latex(narrow(text)).split()).rstrip(".。 ")


def unwrapped(text: str) -> str:
    """Without `\\text{...}` and its like around any part."""
    return _WRAPPER.sub(r"\1", _WRAPPER.sub(r"\1", text)).strip()


def spelling(text: str) -> str:
    """One spelling for all LaTeX that differs only in markup. It is for comparing, not reading."""
    spaced = " ".join(unwrapped(without_markup(text)).replace("{,}", ",").split())
    return _ONE_CHARACTER.sub(r"\1", _SPACE.sub("", spaced))
