"""Finds the spans of a reply that may be its answer, by their structure alone."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import dropwhile, takewhile

from ray_eval.core.generation import Reply
from ray_eval.scorers.extract import next_problem, without_working
from ray_eval.scorers.extract.markup import (
    REACH,
    Marker,
    first_sentence,
    markers_in,
    unmatched,
    unquoted,
    without_bold,
)
from ray_eval.scorers.extract.numerals import SCALE_AFTER

_MARKERS_TRIED = 24
# A noncharacter, which Unicode keeps for a program's own use. It stands where a marker ends.
_HERE = "\uffff"
_CLOSERS = {'"': '"', "“": "”", "*": "*", "_": "_"}
_DISPLAY = re.compile(r"(?<!\\)\\\[.*?\\\]|\$\$(?:(?!\n\n).)*?\$\$|\\begin\{.*?\\end\{", re.DOTALL)
_FENCE = re.compile(r"```\w*|\\[\[\]]|\$\$")
_LIST_ITEM = re.compile(r"(?:[-•*]|\d{1,2}[.)]) +(?=\S)|(?=\$[^$]*\$[,.]?$|\\\(.*\\\)[,.]?$)")
_PROSE = re.compile(r"[^\W\d]+ [^\W\d]+ ")
_LEADS_ON = re.compile(r"(?:[:：]|\b(?:is|are))$")
_CLOSING_TAG = re.compile(r"</(?:final_?)?answer>", re.IGNORECASE)
_AND_ALSO = re.compile(
    r"(?!.*\b(?:answer|so|therefore|thus|hence|total)\b).*(?:\b(?:and|or)\b|[和或])"
)
LISTING = re.compile(r"\\text|\\q?quad|\\?[][(){}]|\band\b|\bor\b|[\s$,;，、或和]|\w{1,3} ?=")

# Models write JSON with bare line breaks and LaTeX's backslashes, which no JSON parser accepts.
_JSON_VALUE = re.compile(
    r"""(["'])((?:\\.|[^\\])*?)\1(?=\s*(?:[,}`\n]|$))|[^,}\n"']+(?=[,}\n])""", re.S
)
_JSON_ESCAPE = re.compile(r"""(?:\\u[\da-fA-F]{4})+|\\["\\/]|\\n(?!(?:eq?|u|ot|otin|abla)\b)""")
_JSON_END = re.compile(r"""["'\d\]el]\s{0,9}\}[ `]{0,9}$""", re.MULTILINE)
# Only in a closed object of one field is it plain which value is meant.
_JSON_OBJECT = re.compile(r'(?:```json)?\s*\{\s*"\w+":(?![^:]*\}[\s`]*$)')


@dataclass(frozen=True, slots=True)
class Span:
    """What a marker announces: the inside of a box, tags or a field; or a line, or those below."""

    marker: Marker
    # The text on one line. A list's items have commas between them.
    text: str = ""
    lines: Sequence[str] = ()
    # What was in bold.
    bold: Sequence[str] = ()
    # Whether the reply was cut off within it.
    cut: bool = False

    @property
    def form(self) -> str:
        return self.marker.form

    @property
    def enclosed(self) -> bool:
        return self.form in ("box", "tags", "json")

    @property
    def sentence(self) -> str:
        """Its first sentence is empty if it was cut off, since `4` may be the start of `42`."""
        sentence = self.text if self.form == "box" else first_sentence(self.text)
        return "" if self.cut and sentence == self.text else unquoted(sentence)


@dataclass(frozen=True, slots=True)
class Found:
    # The reply, up to any problem that the model goes on to set itself.
    text: str
    finished: bool
    # The surest first: those of final markers from the last back, and then the others.
    spans: Sequence[Span]
    # If no marker is final, the first and the last lines that are not blank, and what was in bold.
    lines: Sequence[str] = ()
    bold: Sequence[str] = ()


def find(reply: Reply, *, in_words: bool = False) -> Found:
    """`in_words` says that any text may be the answer, and not just a value or a letter."""
    whole = without_working(unicodedata.normalize("NFC", reply.text.replace("\r", ""))).lstrip()
    markers = list(markers_in(whole, in_words=in_words))
    text = whole[: next_problem(whole, markers, in_words=in_words)]
    finished = reply.finish != "length" or text != whole
    markers = _in_force([it for it in markers if it.end <= len(text)], text)
    spans = _with_boxes_joined([_span(it, text, finished, in_words) for it in markers], text)
    spans = sorted(spans, key=lambda span: (span.marker.final, span.marker.start), reverse=True)
    # The last number in a JSON object with no answer field is not its answer.
    if any(it.final for it in markers) or (not in_words and _JSON_OBJECT.match(text[: 4 * REACH])):
        return Found(text, finished, spans)
    ends = text.rstrip()
    if len(ends) > 2 * REACH:
        # A number that the cut divides must not be read in part.
        ends = f"{ends[:REACH]}\n{ends[-REACH:].lstrip('0123456789,./ ')}"
    plain, bold = without_bold(ends)
    return Found(text, finished, spans, [*filter(None, _lines(plain))], bold)


def joined(lines: Sequence[str]) -> str:
    """Return the items of a list with commas between them, or else the first line."""
    items = [it.string[it.end() :] for it in takewhile(bool, map(_LIST_ITEM.match, lines)) if it]
    return ", ".join(it.rstrip(",") for it in items) or "".join(lines[:1])


def _in_force(markers: Sequence[Marker], text: str) -> list[Marker]:
    """Keep the last markers, but none in a JSON answer's other fields or before a final one."""
    finals = [it for it in markers if it.final][-_MARKERS_TRIED:]
    if field := next((it for it in reversed(finals) if it.form == "json"), None):
        end = _JSON_END.search(text, field.end)
        finals = [it for it in finals if not field.start < it.start < (end.start() if end else 0)]
    # A box alone does not overrule what went before, since it may hold any formula.
    since = max((it.start for it in finals if it.form != "box"), default=-1)
    others = [it for it in markers if not it.final and it.start > since][-_MARKERS_TRIED:]
    return [*others, *finals]


def _span(marker: Marker, text: str, finished: bool, in_words: bool) -> Span:
    rest = text[marker.end : marker.end + REACH]
    if marker.form == "box":
        return _box(marker, rest)
    if marker.form == "json":
        lines = [*_json_value(rest.lstrip() + "\n" * finished)]
        return Span(marker, joined(lines), lines)
    inside, *after = _CLOSING_TAG.split(rest, maxsplit=1)
    if marker.form == "tags" and after and _PROSE.match(inside.lstrip()) and not in_words:
        # Tags may hold working that ends in the answer.
        inside = inside.strip().rpartition("\n")[2]
    before = text[max(0, marker.start - 80) : marker.end].rpartition("\n")[2]
    plain, bold = without_bold(before.replace(_HERE, "") + _HERE + inside)
    before, _, inside = plain.partition(_HERE)
    own, *below = _lines(_closed(before, inside))
    if own and (in_words or not (_LEADS_ON.search(own) and any(below))):
        answer, lines, taken = own, [own], 0
    else:
        block = [*dropwhile(lambda it: not it or (it.endswith(":") and not in_words), below)]
        lines = [*takewhile(bool, block)]
        answer, is_list = joined(lines), lines and _LIST_ITEM.match(lines[0])
        taken = len(below) - len(block) + (len(lines) + 1 if is_list else 1)
    is_whole = after or (finished and marker.end + REACH >= len(text))
    return Span(marker, answer, lines, bold, cut=not is_whole and taken >= len(below))


def _closed(before: str, rest: str) -> str:
    """Drop what closes the quotation marks, italics or braces that opened before a marker."""
    if before.count("{") > before.count("}"):
        for index in reversed([*unmatched(rest)]):
            rest = rest[:index] + rest[index + 1 :]
    for opener, closer in _CLOSERS.items():
        if re.search(rf"(?<!\S)[{opener}]+\w[^{closer}]*$", before):
            rest = re.sub(rf"\A[{closer}]+|[{closer}]+\.?(?=\n|\Z)", "", rest, count=1)
    return rest


def _lines(text: str) -> list[str]:
    """Split into trimmed lines. Displayed mathematics is one, and a code fence is a blank one."""
    lines = _DISPLAY.sub(lambda maths: " ".join(maths[0].split()), text).split("\n")
    lines = [lines[0], *(line.removeprefix("> ") for line in lines[1:])]
    return ["" if _FENCE.fullmatch(line.strip()) else line.strip() for line in lines]


def _box(marker: Marker, rest: str) -> Span:
    length = next(unmatched(rest), None)
    if length is None:
        return Span(marker)
    scale = SCALE_AFTER.match(rest, length + 1)
    inside = " ".join(rest[:length].split()) + (f" \\text{{ {scale[1]}}}" if scale else "")
    # The box's marker now reaches to its closing brace.
    return Span(replace(marker, end=marker.end + length + 1), inside, [inside])


def _with_boxes_joined(spans: Sequence[Span], text: str) -> list[Span]:
    """Boxes that one sentence lists, or joins with "and" or "or", are one answer."""
    kept: list[Span] = []
    for span in spans:
        last = kept[-1] if kept else span
        joint = text[last.marker.end : span.marker.start][:REACH]
        if span.form == last.form == "box" and joint and last.text and span.text:
            in_one_sentence = "\n" not in joint and first_sentence(joint) == joint
            another = _AND_ALSO.match(joint) and span.text not in last.text.split(", ")
            if in_one_sentence and (another or not LISTING.sub("", joint)):
                word = " or" if re.search(r"\bor\b|或", joint) else ","
                both = f"{last.text}{word} {span.text}"
                kept[-1] = Span(span.marker, both, [both])
                continue
        kept.append(span)
    return kept


def _json_value(text: str) -> Iterator[str]:
    """Give the lines of a JSON text, or a list's items as those of a list in Markdown."""
    if text.startswith("["):
        with suppress(ValueError, RecursionError):
            items, end = json.JSONDecoder(strict=False).raw_decode(text)
            is_matrix = any(isinstance(item, list) for item in items)
            yield from [" ".join(text[:end].split())] if is_matrix else map("- {}".format, items)
        return
    value = _JSON_VALUE.match(re.sub(r'^\{\s*"value": *', "", text))
    if value and value[0].strip() != "null":
        written = _JSON_ESCAPE.sub(lambda it: json.loads(f'"{it[0]}"'), value[2] or "")
        yield from filter(None, _lines(written if value[1] else value[0]))
