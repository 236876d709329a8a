"""Brings the many ways to write an answer to one, and takes it apart at commas and conditions."""

import re
import unicodedata
from collections.abc import Iterator

from ray_eval.scorers.extract.markup import rewriter, unmatched, unwrapped, without_markup
from ray_eval.scorers.extract.numerals import SCALE_WORD, UNIT_WORD, numbers, scale_of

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
_NAMED_FUNCTION = re.compile(r"[a-z]\([a-z, ]+\) ?=")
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
    """Tell whether it gives a value for each case, as "1 for x > 0, -1 for x < 0" does."""
    return bool(_CASES.search(text))


def conditions(text: str) -> list[str]:
    """Give each condition, up to the next answer. Those of cases are part of the answer."""
    return [] if has_cases(text) else _CONDITION.findall(text)


def without_conditions(text: str) -> str:
    return text if has_cases(text) else _CONDITION.sub("", text)


def constraints(text: str) -> list[str]:
    """Return the relations that the conditions state, and the kinds of number they name.

    After a function's formula, "for all x > 0" only repeats the domain that the question gave.
    """
    text = without_markup(text)
    # A bracket around a whole condition is no part of it.
    clauses = [re.sub(r"^[, ]*\((.*)\)$", r"\1", unwrapped(it)) for it in conditions(text)]
    if _NAMED_FUNCTION.search(text):
        clauses = [_FOR_ALL.sub("", it) for it in clauses]
    stated = _with_named_sets(", ".join(clauses))
    relations = (part.strip(", ") for part in _PROSE.split(stated) if _RELATION.search(part))
    return list(dict.fromkeys([*relations, *_KIND.findall(stated)]))


_FUNCTION = "sqrt|pi|(?:arc)?(?:sin|cos|tan)h?|cot|sec|csc|log|ln|exp"
# A unit is in words, or in a command for text. `\mathrm{e}` and `\mathrm{i}` are no units.
_UNIT = re.compile(
    rf"""
    (?: (?<=[\d}}]) | (?<=\\pi) )
    (?: (?: [ ]? (?:[ckm]m|kg)\b | [ ]m(?=/s\b)
          | [ ] (?!infty|half|\w+illi[oa]|(?:{_FUNCTION})\b)
            (?:{UNIT_WORD}|mph|(?=[a-z]*[aeiou])[a-z]{{3}}[ ]?[a-z]+) (?:[ ][a-z]{{2,}})*
        ) (?:/[a-z]+)?
      | [ ]? [\u4e00-\u9fff]{{1,4}}
      | (?: [ /]* (?:\\cdot[ ]?)? \\(?:text\w*|mathrm|mbox) [ ]? \{{
            (?![ei]\}} | [ ]?if[ ] | [^{{}}]*(?i:half|illi[oa]|\b[ap]\.?m\b))
            (?: [^{{}}\d\\] | \^\{{?-?\d\}}? )* \}} (?:\^\{{?-?\d\}}?)? )+
      | [ ]? \\Omega
    ) (?:\^\{{?\d\}}?)? [ ]? (?=,|$)
    """,
    re.VERBOSE,
)
_ENVIRONMENT = re.compile(
    r"(\\\{|[(\[])? ?\\begin\{(\w+)\*?\}(?:\{[lcr| ]*\})?(.*?)\\end\{\2\*?\}(?(1) ?[)\]]?)"
)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_SYMBOLS = str.maketrans(
    {"π": r"\pi ", "∞": r"\infty ", "×": r"\times ", "·": r"\cdot ", "÷": "/", "±": r"\pm "}
    | {"∪": r"\cup ", "∈": r"\in ", "≈": r"\approx ", "、": ",", ";": ",", "√": r"\sqrt"}
    | {"⌊": r"\lfloor ", "⌋": r"\rfloor ", "⌈": r"\lceil ", "⌉": r"\rceil ", "⟨": "(", "⟩": ")"}
)
_ARGUMENT = r"((?:[^(),]|\([^()]*\))*)"


def _fraction(character: re.Match[str]) -> str:
    return r"\frac{{{}}}{{{}}}".format(*unicodedata.normalize("NFKC", character[0]).split("⁄"))


def _rows(environment: re.Match[str]) -> str:
    """Rewrite a matrix as a list of lists, cases as a set of pairs, and other rows as a list."""
    bracket, name, body = environment.groups()
    rows = [row.split("&") for row in body.split("\\\\") if row.strip()]
    if name.endswith("matrix") or (name == "array" and bracket != r"\{"):
        matrix = ",".join(f"[{','.join(row)}]" for row in rows)
        return rf"\det([{matrix}])" if name.lower() == "vmatrix" else f"[{matrix}]"
    if name.startswith(("align", "gather")) or all(len(row) == 1 for row in rows):
        return ",".join(map("".join, rows))
    cases = [(row[0].strip(", "), unwrapped(" ".join(row[1:]))) for row in rows]
    plain = [(value, re.sub(r"\b(?:if|for|when|is)\b", "", it).strip(",. ")) for value, it in cases]
    return r"\{" + ",".join(f"({value},{condition})" for value, condition in plain) + r"\}"


_with_structure = rewriter(
    (_ENVIRONMENT.pattern, _rows),
    (r"[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda raised: f"^{{{raised[0].translate(_SUPERSCRIPTS)}}}"),
    (r"[¼-¾⅐-⅞]", _fraction),
    (r"\\([lr])angle", lambda side: "(" if side[1] == "l" else ")"),
)
_with_plain_words = rewriter(
    (r"(?:\\text\w* ?\{ ?|,? )(?:and|or)(?: ?\}| )|[或和]", " , "),
    (r"^(?:\\text\w* ?\{ ?all ?\}|all (?!real))", ""),
    # After a name an approximation is the value; after a value it is a remark.
    (r"^([a-zA-Z\\_{} ]*?)\\approx", r"\1="),
    (r"^=|\\approx[^,]*|\{,\}", ""),
    (r"(?:\^ ?\{?\\circ\}?|°) ?([CF])$", r"\\text{\1}"),
    (r"\^ ?(?:\\circ|\{ ?\\circ ?\})|°|\\degree", ""),
    (r"负", "-"),
    (
        rf"(?<=[\d}}])(?: ?\\text\w* ?\{{ ?({SCALE_WORD}[a-z ]*)\}}|((?: ?{SCALE_WORD})+))",
        lambda scale: rf"\cdot {scale_of(scale[1] or scale[2])}",
    ),
)
_with_plain_commands = rewriter(
    (r"(?i)^(?:none|no (?:real )?(?:solution|root)s?|(?:the )?empty set|无解)$", r"\\emptyset"),
    (r"∅|\\varnothing|\\\{ ?\\\}", r"\\emptyset"),
    (r"\\mathbb ?\{?R\}?|ℝ|(?i:(?:all )?real numbers|all reals)", "ℝ"),
    (r"ℝ ?(?:\\setminus|\\backslash|-) ?\\\{([^,]*)\\\}", r"x\\ne \1"),
    ("ℝ", r"(-\\infty,\\infty)"),
    (r"(?i)\binf(?:inity)?\b|\boo\b", r"\\infty"),
    # One gold has lost its "in": `t(0,4]`.
    (r"^[a-z](?=\([^()]*\]$)", ""),
    (r"^\\\{ ?[a-z] ?(?:\\mid|\||:)(.*)\\\}$", r"\1"),
    (r"\\equiv", "="),
    (r"\{([^{}]*)\\choose([^{}]*)\}", r"\\binom{\1}{\2}"),
    (rf"(?<![\\A-Za-z])(?:C|binom(?:ial)?|comb)\({_ARGUMENT},{_ARGUMENT}\)", r"\\binom{\1}{\2}"),
    # Chinese texts write a binomial coefficient so.
    (r"C_(?:\{([^{}]*)\}|(\w))\^(?:\{([^{}]*)\}|(\w))", r"\\binom{\1\2}{\3\4}"),
    (rf"(?<![\\a-z])(floor|ceil)\({_ARGUMENT}\)", r"\\l\1 \2\\r\1 "),
    (rf"(?<![\\a-z])[Aa]bs\({_ARGUMENT}\)", r"|\1|"),
    (r"\\lg(?![a-z])", r"\\log_{10}"),
    (rf"(?<![\\A-Za-z])({_FUNCTION})(?![a-z])", r"\\\1"),
    (r"\\sqrt ?(\[[^][]*\])? ?(\d+(?:\.\d+)?|[a-z])", r"\\sqrt\1{\2}"),
    (r"\\frac ?(\d|\{[^{}]*\}) ?(\d|[a-z])", r"\\frac{\1}{\2}"),
    (r"\\frac ?(\d) ?\{", r"\\frac{\1}{"),
    (r"\^ ?(-?\d+(?:\.\d+)?|-[A-Za-z])", r"^{\1}"),
    (r"\^\{([^{}]*)\}\^(\{[^{}]*\}|\w)", r"^{\1^\2}"),
    # `2e3` and `1.5e-3` are numbers, but `2e-1` may be about e.
    (r"(?<=\d)[eE](\d+)|(?<=\.\d)[eE]([-+]\d+)", r"\\cdot 10^{\1\2}"),
    (r"(?<=\d) (?=\d{3}(?![\d/]))", ""),
    # Mixed numbers.
    (r"(?<![\d.^_])(\d+)(?: (\d+)/(\d+)| ?\\frac\{(\d+)\}\{(\d+)\})", r"(\1+\2\4/\3\5)"),
    (r" (?=[_^])", ""),
)
# `1,000` as one number and not two, `2e-3` as a power of ten, and `2.5M` as millions.
as_numbers = rewriter(
    (r"(?<![\d,.])[1-9]\d{0,2}(?:,\d{3})+(?![\d,])", lambda number: number[0].replace(",", "")),
    (r"(?<=\d)[eE]([-+]\d+)", r"\\cdot 10^{\1}"),
    (r"^\d[\d.]*[kKMB]$", lambda number: numbers(number[0])[0].value or number[0]),
)
_OPENING, _CLOSING = "([{", ")]}"


def normalised(text: str) -> tuple[str, str]:
    """Return the answer without its units, and the units."""
    # A letter that is set apart from its number by a thin space is a unit.
    text = re.sub(r"(?:\\[,;]|~) ?([mgs])(?=(?:\^\{?\d\}?)?\$?$)", r"\\text{ \1}", text)
    text = without_conditions(_with_structure(without_markup(text))).translate(_SYMBOLS)
    text = _with_plain_words(text)
    units = " ".join(_UNIT.findall(text))
    return _braced(_with_plain_commands(unwrapped(_UNIT.sub("", text)))).strip(", "), units


def _braced(text: str) -> str:
    """`2^(n+1)` and `sqrt(x)` with the braces that LaTeX needs."""
    for opening in reversed([*re.finditer(r"(?:\^|\\sqrt) ?\(", text)]):
        start = opening.end()
        if (length := next(unmatched(text[start:], "()"), None)) is not None:
            end = start + length
            text = f"{text[: start - 1]}{{{text[start:end]}}}{text[end + 1 :]}"
    return text


def split(text: str, separator: str) -> list[str]:
    """Split at each separator outside all brackets. An interval's brackets need not be alike."""
    parts, start = [], 0
    for index, depth in enumerate(_depths(text)):
        if depth == 0 and text.startswith(separator, index):
            parts.append(text[start:index].strip())
            start = index + len(separator)
    return [*parts, text[start:].strip()]


def enclosed(text: str) -> tuple[str, list[str]] | None:
    """Return the brackets around all of `text`, such as `(]`, and the members between them."""
    if text.startswith(r"\{") and text.endswith(r"\}"):
        text = f"{{{text[2:-2]}}}"
    if len(text) < 2 or text[0] not in _OPENING or text[-1] not in _CLOSING:
        return None
    if 0 in list(_depths(text))[:-1]:
        return None
    return text[0] + text[-1], split(text[1:-1], ",")


def both_signs(text: str) -> list[str]:
    """Signs are independent, as in `(\\pm 3, \\pm 2)`, unless one is `\\mp`."""
    if not 0 < text.count(r"\pm") <= 4:
        return [text]
    if r"\mp" not in text:
        return [each for sign in "+-" for each in both_signs(text.replace(r"\pm", sign, 1))]
    return [text.replace(r"\pm", up).replace(r"\mp", down) for up, down in ("+-", "-+")]


def _depths(text: str) -> Iterator[int]:
    depth = 0
    for character in text:
        depth += (character in _OPENING) - (character in _CLOSING)
        yield depth
