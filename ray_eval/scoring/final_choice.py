"""Finds the option that a reply picks, and whether it gives the option's text."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from ray_eval.core.generation import Reply
from ray_eval.core.sample import labelled
from ray_eval.scoring.latex import spelling, unwrapped, without_markup
from ray_eval.scoring.markers import Reading, Statement, read
from ray_eval.scoring.numbers import numbers, plain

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
_LABEL = re.compile(r"(?:- )?\(?([A-F])(?:[).]|$)")
_ANOTHER_LETTER = re.compile(r"[ ,;/]*(?:or|and|或|和|&)? ?\(?[A-F]\)?(?:$|[ ,.])")
_OR_LETTER = re.compile(r"(?:\bor\b|或) ?(?:option )?(?:\([A-F]\)|[A-F](?:\)|$))")
# "So it is (B) 12 cm", but not "f(A)" or "(A, B)".
_LETTER_IN_PROSE = re.compile(r"(?:(?<![\w)])\(|(?i:\boption|\bchoice) \(?)([A-Z])\b(?![,(])\)?")
_DENIAL = re.compile(r"\b(?:none|not|neither|incorrect|wrong)\b|n't\b|不", re.IGNORECASE)
_REMARK = re.compile(r" \([^()]*\)$|,? (?:because|since|which|as|is the|is correct)\b.*")


def final_choice(reply: Reply, options: Sequence[str]) -> str | None:
    """`(B) 12 cm` if the reply gives that option's full text, and `(B)` if it only picks it."""
    reading = read(reply)
    for statement, before in zip_longest(reading.statements, reading.statements[1:]):
        if choice := _choice(_certain(statement), options):
            # In "Final Answer: \boxed{B} 12 cm", the box has the letter and the line the text.
            line = before and "boxed" in before.text and _choice(_certain(before), options)
            return line if line and line.startswith(choice) else choice
        # "None of the options fits" takes back whatever went before.
        if _DENIAL.search(statement.sentence):
            return None
    return _unmarked(reading, options)


def option_text(option: str) -> str:
    return spelling(option).casefold()


def option_number(option: str) -> str | None:
    """The value of an option that is one number, perhaps with a currency or a unit."""
    text = plain(unwrapped(without_markup(option)))
    match numbers(text):
        case [number] if re.fullmatch(r"(?:Rs?\.?|[€£¥₹])? *", text[: number.start].strip(), re.I):
            unit = text[number.end :]
            is_unit = re.fullmatch(
                r" *(?:[%°]|[a-zA-Z/ .]{2,}(?:\^?[23])?|[\u4e00-\u9fff]+)?", unit
            )
            return number.value if is_unit and unit.strip() != "pi" else None
    return None


def _unmarked(reading: Reading, options: Sequence[str]) -> str | None:
    """What the last line picks, or else a letter that opens the reply."""
    lines = [reading.first_line, *reading.ending.split("\n")]
    letters = {match[1] for line in lines if (match := _LABEL.match(_tidy(line)))}
    # The last line's first sentence may be the "3." of a numbered list.
    last = re.sub(r"(?<=\d)\. ", " ", reading.last_line)
    # A reply that goes through the options has picked none by doing so.
    if len(letters) > 1:
        return None if _LABEL.match(_tidy(last)) else _choice(last, options)
    opens = reading.ending and _LABEL.match(_tidy(reading.first_line))
    return _choice(last, options) or (_choice(reading.first_line, options) if opens else None)


def _certain(statement: Statement) -> str:
    """Of an answer that was cut off, only a closed letter is."""
    if not statement.unfinished:
        return statement.text
    closed = re.match(r"\(?[A-Z]\)", _tidy(statement.text))
    return statement.whole_sentence or (closed[0] if closed else "")


def _choice(text: str, options: Sequence[str]) -> str | None:
    text, texts = _tidy(text), [option_text(option) for option in options]
    # A lone capital is a letter even where an option reads "e".
    if not re.fullmatch(r"\(?[A-Z]\)?", text) and (found := _by_text(text, texts)) is not None:
        return labelled(found, options[found])
    if lead_in := _LEAD_IN.match(text):
        text = text[lead_in.end() :]
    letter = _LETTER.match(text) or _lone_letter(Statement(text).sentence)
    if not letter:
        values = [option_number(option) for option in options]
        value = option_number(Statement(text).sentence)
        matching = {texts[index] for index, other in enumerate(values) if other == value}
        return labelled(values.index(value)) if value and len(matching) == 1 else None
    index = _index(letter)
    rest = text[letter.end() :].strip(" -:" if text[letter.end() :].startswith(" - ") else " :")
    # The protocol scores the text, so it decides where it and the letter disagree.
    if (found := _by_text(rest, texts)) is not None:
        found = index if texts[index : index + 1] == [texts[found]] else found
        return labelled(found, options[found])
    hedged = _ANOTHER_LETTER.match(rest) or _OR_LETTER.search(Statement(rest).sentence)
    return labelled(index) if index < len(options) and not hedged else None


def _index(letter: re.Match[str]) -> int:
    return ord(next(filter(None, letter.groups())).upper()) - ord("A")


def _lone_letter(sentence: str) -> re.Match[str] | None:
    found = list(_LETTER_IN_PROSE.finditer(sentence))
    certain = len({match[1] for match in found}) == 1
    return found[0] if certain and not _DENIAL.search(sentence[: found[0].start()]) else None


def _by_text(text: str, texts: list[str]) -> int | None:
    """The option that `text` spells out, perhaps in brackets or with a remark after it."""
    sentence = Statement(text).sentence
    bracketed = sentence[1:-1] if sentence[:1] + sentence[-1:] in ("()", '""') else ""
    for wording in (text, sentence, _REMARK.sub("", sentence), bracketed):
        if wording and (spelled := option_text(wording)) in texts:
            return texts.index(spelled)
    return None


def _tidy(text: str) -> str:
    return unwrapped(without_markup(text)).strip("*_ ")
