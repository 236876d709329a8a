"""The many ways to write an answer, brought to one, and taken apart at its commas."""

import re
from collections.abc import Iterator

from ray_eval.scoring.latex import unwrapped, without_conditions, without_markup
from ray_eval.scoring.numbers import SCALES
from ray_eval.scoring.rewriting import rewrites, rewritten

# As a word, or in a command for text. `\mathrm{e}` and `\mathrm{i}` are no units.
_UNIT = (
    r"(?: (?:square |cubic )?(?:[ckm]m|kg|mph|min|ft|(?!sqrt|infty)(?=[a-z]*[aeiou])[a-z]{4,})"
    r"(?:/[a-z]+)?| ?[\u4e00-\u9fff]{1,4}"
    r"| ?\\(?:text\w*|mathrm|mbox) ?\{(?![ei]\}| ?if )[^{}\d\\]*\})(?:\^\{?\d\}?)?"
)
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_SYMBOLS = str.maketrans(
    {"π": r"\pi ", "∞": r"\infty ", "×": r"\times ", "·": r"\cdot ", "÷": "/", "±": r"\pm "}
    | {"∪": r"\cup ", "∈": r"\in ", "≈": r"\approx ", "、": ",", ";": ",", "√": r"\sqrt"}
    | {"⌊": r"\lfloor ", "⌋": r"\rfloor ", "⌈": r"\lceil ", "⌉": r"\rceil "}
)
_REWRITES = rewrites(
    (r"(?:\\text\w* ?\{ ?|,? )(?:and|or)(?: ?\}| )|[或和]", " , "),
    (r"^(?:\\text\w* ?\{ ?all ?\}|all )", ""),
    # After a name an approximation is the value; after a value it is a remark.
    (r"^([a-zA-Z\\_{} ]*?)\\approx", r"\1="),
    (r"^=|\\approx[^,]*|\{,\}", ""),
    # One gold has lost its "in": `t(0,4]`.
    (r"^[a-z](?=\([^()]*\]$)", ""),
    (r"^\\\{ ?[a-z] ?(?:\\mid|\||:)(.*)\\\}$", r"\1"),
    (r"\^ ?(?:\\circ|\{ ?\\circ ?\})|°|\\degree", ""),
    (r"负", "-"),
    (r"\\equiv", "="),
    *(
        (rf"(?<=\d) ?(?i:\\text\w* ?\{{ ?{word}(?: [a-z ]*)?\}}|{word})", rf"\\cdot {scale}")
        for word, scale in SCALES.items()
    ),
    (rf"(?:(?<=[\d}}])|(?<=\\pi)){_UNIT} ?(?=,|$)", ""),
    (r"\{([^{}]*)\\choose([^{}]*)\}", r"\\binom{\1}{\2}"),
    (r"(?<![\\a-z])(floor|ceil)\(((?:[^()]|\([^()]*\))*)\)", r"\\l\1 \2\\r\1 "),
    (r"\\lg(?![a-z])", r"\\log_{10}"),
    (r"(?<![\\a-z])(sqrt|pi|sin|cos|tan|log|ln)(?![a-z])", r"\\\1"),
    (r"\\sqrt ?(?:\(([^()]*)\)|(\d+|[a-z]))", r"\\sqrt{\1\2}"),
    (r"\\frac ?(\d|\{[^{}]*\}) ?(\d|[a-z])", r"\\frac{\1}{\2}"),
    (r"\\frac ?(\d) ?\{", r"\\frac{\1}{"),
    (r"\^ ?\(([^()]*)\)|\^ ?(-?\d+(?:\.\d+)?)", r"^{\1\2}"),
    # `2e3` and `1.5e-3` are numbers, but `2e-1` may be about e.
    (r"(?<=\d)e(\d+)|(?<=\.\d)e([-+]\d+)", r"\\cdot 10^{\1\2}"),
    (r"(?<=\d) (?=\d{3}(?![\d/]))", ""),
    # Mixed numbers.
    (r"(?<![\d.^_])(\d+)(?: (\d+)/(\d+)| ?\\frac\{(\d+)\}\{(\d+)\})", r"(\1+\2\4/\3\5)"),
    (r" (?=[_^])", ""),
)
_GROUPED = re.compile(r"(?<![\d,.])[1-9]\d{0,2}(?:,\d{3})+(?![\d,])")
# As Chinese texts write it.
_BINOMIAL = re.compile(r"C_(?:\{([^{}]*)\}|(\w))\^(?:\{([^{}]*)\}|(\w))")
_OPENING, _CLOSING = "([{", ")]}"


def normalised(text: str) -> str:
    text = re.sub(
        "[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+",
        lambda raised: f"^{{{raised[0].translate(_SUPERSCRIPTS)}}}",
        without_conditions(without_markup(text)).translate(_SYMBOLS),
    )
    text = rewritten(text, _REWRITES)
    return _BINOMIAL.sub(r"\\binom{\1\2}{\3\4}", unwrapped(text)).strip(", ")


def without_grouping(text: str) -> str:
    """`1,000` read as one number, and not as two."""
    return _GROUPED.sub(lambda number: number[0].replace(",", ""), text)


def split(text: str, separator: str) -> list[str]:
    """At each separator outside all brackets. An interval's brackets need not be alike."""
    parts, start = [], 0
    for index, depth in enumerate(_depths(text)):
        if depth == 0 and text.startswith(separator, index):
            parts.append(text[start:index].strip())
            start = index + len(separator)
    return [*parts, text[start:].strip()]


def enclosed(text: str) -> tuple[str, list[str]] | None:
    """The brackets around the whole of `text`, such as `(]`, and the members between them."""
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
