"""The markup that only shapes a reply, and the markers with which it announces an answer."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

# Full-width forms, and the dashes that stand for a minus. A full-width comma never groups digits.
_NARROW = str.maketrans(
    {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
    | dict.fromkeys("−‐‑‒–﹣", "-")
    | {"，": ", ", "\u3000": " ", "\r": ""}
)
# This finds `**` outside code and mathematics. Dollars that begin two amounts enclose nothing.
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
# This does not match the placeholder `<answer>` that a prompt shows.
_QUOTED = re.compile(r"""["“'*_]+(.*?)["”'*_]+\.?|<(?!.*answer)([^<>]+)>\.?""")
_EMOJI = re.compile(r"[\u2600-\u27bf\ufe0f\U0001f300-\U0001faff]")
_ONE_CHARACTER = re.compile(r"(?<=[_^])\{(\w)\}")


def rewriter(*rules: tuple[str, str | Callable[[re.Match[str]], str]]) -> Callable[[str], str]:
    """Return a function that replaces each pattern in turn."""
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
    """Return the text without each pair of `**`, and what stood between them."""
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
    """Drop emoji, and any quotation marks, italics or angle brackets around all of the text."""
    quoted = _QUOTED.fullmatch(text := _EMOJI.sub("", text).strip())
    return "".join(quoted.groups("")) if quoted else text


def unmatched(text: str, brackets: str = "{}") -> Iterator[int]:
    """Return the place of each closing bracket that closes none opened in `text`."""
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
    """Remove `\\text{...}` and its like from around any part."""
    return _WRAPPER.sub(r"\1", _WRAPPER.sub(r"\1", text)).strip()


def spelling(text: str) -> str:
    """Give one spelling to all LaTeX that differs only in markup, for comparing it."""
    spaced = " ".join(unwrapped(without_markup(text)).replace("{,}", ",").split())
    return _ONE_CHARACTER.sub(r"\1", _SPACE.sub("", spaced))


# No answer is longer, nor is any stretch of text that is looked at closely.
REACH = 1000

_FLAGS = re.IGNORECASE | re.MULTILINE | re.VERBOSE
_ANSWER = r"""
    (?: \b(?: answer | ans(?=:) | (?<=final[ ])answers | antwort | antwoord | réponse
            | respuesta | r[ei]sposta | odpowiedź | ответ | cevap | jawaban | jibu
            | đáp[ ]án | (?:câu[ ])?trả[ ]lời
            | (?:correct|right|closest|nearest|best|appropriate)[ ](?:option|choice) )
      | 答案 | 答え | 正解 | 정답 | คำตอบ | उत्तर | উত্তর | సమాధానం | الإجابة )
    (?: [ ] (?: finale? | cuối[ ]cùng | đúng | chính[ ]xác | corr?e[ct]?t[ae]
              | to[ ]th(?:e|is)[ ](?:question|problem) ) )?
"""
# This leaves out "the answer is consistent with ...", which speaks of an answer and gives none.
_IS = r"""
    (?: (?: is | are | (?:should|must|would)[ ]be | ist | lautet | est? | è | é | là | adalah ) \b
      | (?:应该?)?[是为] | [は은=] ) (?:[ ]as[ ]follows)? (?:[*_]{0,2}[:：])?
    (?! [ ] (?: not | correct | consistent | reasonable | verified | confirmed | based | supported
              | found | given | stated | derived | mentioned | provided | taken
              | (?:in|from)[ ](?:the[ ])?documents? | an?[ ](?:positive|whole|integer|number) )\b )
"""
# Each group is named after a marker's form. A number tells apart the groups of one form.
_MARKER = re.compile(
    rf"""
    # No marker begins inside a word, and testing that first saves most of the time.
    (?: (?<![a-z]) | (?![a-z]) ) (?! (?<=[^\n]) [ \d.,=+()$-] ) (?:
      (?P<box> \\(?:boxed|fbox) [ ]? \{{ )
    | (?P<tags> <(?:final_?)?answer> (?![\"”,]) )
    | (?P<json> ["'] (?:(?:final|correct)[ _]?)? (?:answer|choice|result|{_ANSWER})
                ["'] [ ]{{0,2}} : )
    | {_ANSWER} [*_ }}]{{0,4}} (?: \([\w ]{{1,30}}\)[ ]? )?
      (?: (?P<sentence> (?: :[* ]{{0,4}} the[ ](?:final[ ])?(?-i:answer)[ ] )? {_IS} )
        | (?P<label> [:：】]{{1,2}} | (?<=[ ])[-–—](?=[ ][A-Z]\b) | (?<=答案)(?=[-\d(（A-D]) ) )
    | (?P<label2> (?: \bfinal[ ] | ^[\#*_ ]{{0,6}} ) {_ANSWER} [*_ }}]{{0,4}} $
                | ^[*_ ]{{0,4}} (?-i:A|答) [*_]{{0,2}} [:：] )
    | (?P<sentence2> 选项[是为] | (?<![不若]) 选择? [:：]? (?=[ *(（]{{0,4}} (?-i:[A-ZＡ-Ｚ]) ) )
    # GSM8K's own marker, unless it is a Markdown heading such as "#### 2. Add them".
    | (?P<label3> \#{{4}} (?=[ ]{{0,4}} [-$]{{0,2}} \d [\d,]{{0,40}} (?:\.\d{{1,40}})?
                             (?![\d,] | [.):] (?:[ ]{{1,4}}\S|[^\s\d]) | [ ](?-i:[A-Z][a-z])) ) )
    )
    """,
    _FLAGS,
)
# These two are matched against a marker with the word before it.
_FINAL = re.compile(
    r"final|endgültig|окончательн|最[终終]|최종|cuối[ ]c|\#{4}$|đáp(?!.*là)", _FLAGS
)
_ONLY_MENTIONS = re.compile(r"wrong | incorrect | the[ ]answer\W*:$", _FLAGS)
_WORD_BEFORE = re.compile(r"\w*[ ]?\Z")
# How an answer begins that gives none.
DECLINES = re.compile(
    r"""\W* (?: i[ ](?:do[ ]?n|can[ ']?n?o?t|am[ ](?:not|un)) | can(?:not|'t) | unable | unknown
              | not[ ](?:enough|sure|known) | insufficient | 无法 | 不确定 | 不是 )""",
    _FLAGS,
)
VALUE = re.compile(r"\d|\b[A-J]\b")
VALUE_NEXT = re.compile(r"[\s*:$\\(]{0,8}(?:-?\d|[A-Z]\b)")
_SENTENCE_END = re.compile(r"(?<![A-Z][a-z])(?<![A-Z][a-z]{2})(?:\.|(?<=[a-z]{2})!) |。")


@dataclass(frozen=True, slots=True)
class Marker:
    # "box", "tags" or "json"; "label", as in "Answer:"; or "sentence", as in "the answer is".
    form: str
    # Whether it gives the final answer. The others count only where no such marker gives one.
    final: bool
    start: int
    end: int


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(text)[0]


def last_sentence(text: str) -> str:
    return next(filter(None, reversed(_SENTENCE_END.split(text))), "")


def markers_in(text: str, *, in_words: bool) -> Iterator[Marker]:
    for found in _MARKER.finditer(text):
        form, (start, end) = str(found.lastgroup).rstrip("23"), found.span()
        wording = _WORD_BEFORE.findall(text[max(0, start - 16) : start])[0] + found[0]
        if form == "json" and "result" in found[0].lower():
            # It is as often that of a step, or part of an answer that is itself JSON.
            yield from [] if in_words else [Marker(form, False, start, end)]
        elif form not in ("label", "sentence") or _FINAL.search(wording):
            yield Marker(form, True, start, end)
        elif not (_ONLY_MENTIONS.match(wording) or (not in_words and _opens_reasoning(found))):
            yield Marker(form, False, start, end)


def _opens_reasoning(marker: re.Match[str]) -> bool:
    """A base model begins its reasoning with "A:" or "Answer:"."""
    if marker.start() > 0 or VALUE_NEXT.match(rest := narrow(marker.string[marker.end() : REACH])):
        return False
    paragraph = rest.strip("*_ \n").partition("\n\n")[0]
    sentence = first_sentence(paragraph.partition("\n")[0])
    return marker[0] == "A:" or bool(VALUE.search(paragraph[len(sentence) :]))
