"""Finds the option that a reply picks, and whether it gives the option's text."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from ray_eval.core.generation import Reply
from ray_eval.core.sample import labelled
from ray_eval.scoring.latex import unwrapped, without_markup
from ray_eval.scoring.markers import Reading, Statement, first_sentence, last_sentence, read
from ray_eval.scoring.options import option_text, quantity, same_quantity

_LEAD_IN = re.compile(
    r"""
    (?: (?:the[ ])? (?:(?:correct|closest|nearest|right)[ ])? (?:option|choice|answer)
        (?:[ ]is)? | 选[择项]? ) [: ]*
    """,
    re.IGNORECASE | re.VERBOSE,
)
_LETTER = re.compile(
    r"""
      [(\[] [ ]? ([A-Za-z]) [ ]? [)\]] [.:]?
    | ([A-Za-z]) (?: \) | $ )
    | ([A-Z]) (?: [.:、,;] | [ ]- (?=[ ]) | (?=[ ]\(|[\u4e00-\u9fff]) )
    # A capital that begins a phrase is a letter, unless it is the article or the pronoun.
    | ([B-HJ-Z] | [AI] (?=[ ](?:is|as|because|since|which|or|and|[^a-z]))) (?=[ ][^=<>+*/^])
    """,
    re.VERBOSE,
)
# "So it is (B) 12 cm", but not "f(A)" or "(A, B)".
_LETTER_IN_PROSE = re.compile(
    r"""
      (?: (?<![A-Za-z\d)]) \( | (?i:\boption|\bchoice) [ ] \(? | 选项 ) ([A-Z]) (?![A-Za-z,(]) \)?
    | (?<![A-Za-z]) ([A-Z]) (?= [ ]is[ ](?:the[ ])?(?:correct|right)\b | 选?项?正确 )
    """,
    re.VERBOSE,
)
_LABEL = re.compile(r"(?:- )?\(?([A-F])(?:[).]|$)")
_ANOTHER_LETTER = re.compile(r"[ ,;/]*(?:or|and|或|和|&)? ?\(?[A-F]\)?(?:$|[ ,.])")
_OR_LETTER = re.compile(r"(?:\bor\b|或) ?(?:option )?(?:\([A-F]\)|[A-F](?:\)|$))")
_DENIAL = re.compile(r"\b(?:none|not|neither|incorrect|wrong)\b|n't\b|不", re.IGNORECASE)
_RULED_OUT = re.compile(r"is (?:wrong|incorrect|not)\b|是?(?:错|不[符正对满成])")
_REMARK = re.compile(r" \([^()]*\)$|,? (?:because|since|which|as|is the|is correct)\b.*")
_QUOTED = re.compile(r"""^["“'<](.*)["”'>]$""")
_QUOTED_LETTER = re.compile(r'^([A-Z])["”]\.?$')


def final_choice(reply: Reply, options: Sequence[str]) -> str | None:
    """`(B) 12 cm` if the reply gives that option's full text, and `(B)` if it only picks it."""
    reading = read(reply)
    if reading.hedges:
        return None
    for statement, before in zip_longest(reading.statements, reading.statements[1:]):
        if choice := _choice(_certain(statement), options):
            # A box may hold the letter alone, in or after the line that has the text too.
            line = statement.boxed and before and _choice(_certain(before), options)
            return line if line and line.startswith(choice) else choice
        # "None of the options fits" takes back whatever went before.
        if re.match(r"none|neither", _tidy(statement.text), re.IGNORECASE):
            return None
    return _unmarked(reading, options)


def _unmarked(reading: Reading, options: Sequence[str]) -> str | None:
    """An option that opens the reply, or else the one that its last line picks."""
    lines = [reading.first_line, *reading.ending.split("\n")]
    # A reply that goes through the options has picked none by doing so.
    lists = len({match[1] for line in lines if (match := _LABEL.match(_tidy(line)))}) > 1
    if reading.ending and not lists and _LABEL.match(_tidy(reading.first_line)):
        return _choice(reading.first_line, options)
    if _LABEL.match(_tidy(reading.last_line)):
        return None if lists else _choice(reading.last_line, options)
    return _choice(last_sentence(reading.last_line), options)


def _certain(statement: Statement) -> str:
    """Of an answer that was cut off, only a closed letter is."""
    if not statement.unfinished:
        return statement.text
    closed = re.match(r"\(?[A-Z]\)", _tidy(statement.text))
    return statement.whole_sentence or (closed[0] if closed else "")


def _choice(text: str, options: Sequence[str]) -> str | None:
    """By its text, else by its letter, else by its value."""
    text, texts = _tidy(text), [option_text(option) for option in options]
    # A lone capital is a letter even where an option reads "e".
    if not re.fullmatch(r"\(?[A-Z]\)?", text) and (found := _by_text(text, texts)) is not None:
        return labelled(found, options[found])
    if lead_in := _LEAD_IN.match(text):
        text = text[lead_in.end() :]
    letter = _LETTER.match(text) or _lone_letter(first_sentence(text))
    if not letter:
        return _by_value(first_sentence(text), options)
    index = ord(next(filter(None, letter.groups())).upper()) - ord("A")
    rest = text[letter.end() :].removeprefix(" - ").strip(" :")
    # The protocol scores the text, so it decides where it and the letter disagree.
    if (found := _by_text(rest, texts)) is not None:
        found = index if texts[index : index + 1] == [texts[found]] else found
        return labelled(found, options[found])
    hedged = _ANOTHER_LETTER.match(rest) or _OR_LETTER.search(first_sentence(rest))
    return None if hedged or _RULED_OUT.match(rest) or index >= len(options) else labelled(index)


def _lone_letter(sentence: str) -> re.Match[str] | None:
    found = list(_LETTER_IN_PROSE.finditer(sentence))
    certain = len({match[1] or match[2] for match in found}) == 1
    return found[0] if certain and not _DENIAL.search(sentence[: found[0].start()]) else None


def _by_text(text: str, texts: list[str]) -> int | None:
    """The option that `text` spells out, perhaps in brackets or with a remark after it."""
    sentence = first_sentence(text)
    bracketed = sentence[1:-1] if sentence[:1] + sentence[-1:] in ("()", '""') else ""
    for wording in (text, sentence, _REMARK.sub("", sentence), bracketed):
        if wording and (spelled := option_text(wording)) in texts:
            return texts.index(spelled)
    return None


def _by_value(text: str, options: Sequence[str]) -> str | None:
    given = quantity(text)
    matching = [it for it in options if given and (q := quantity(it)) and same_quantity(given, q)]
    return labelled(options.index(matching[0])) if len(set(matching)) == 1 else None


def _tidy(text: str) -> str:
    text = _QUOTED.sub(r"\1", unwrapped(without_markup(text)).strip("*_ "))
    # The end of a quotation that began before the marker.
    return _QUOTED_LETTER.sub(r"\1", text)
