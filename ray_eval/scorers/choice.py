"""Scores the choice of an option, which a reply may give by its letter, its text or its value."""

import re
from collections.abc import Iterator, Sequence
from itertools import repeat, zip_longest
from string import ascii_uppercase
from typing import ClassVar, Literal, NoReturn, get_args

from ray_eval.core.generation import Reply
from ray_eval.core.row_errors import map_rows
from ray_eval.core.rows import Row
from ray_eval.core.sample import Answer, Problem, Sample, labelled, unlabelled
from ray_eval.core.scorer import Draft, Metric, Scorer, Scores
from ray_eval.scorers.extract.find import Found, Span, find
from ray_eval.scorers.extract.markup import (
    DECLINES,
    first_sentence,
    last_sentence,
    narrow,
    rewriter,
    spelling,
    unquoted,
    unwrapped,
    without_markup,
)
from ray_eval.scorers.extract.numerals import numbers, plain, units_differ
from ray_eval.scorers.number import Number

_LEAD_IN = re.compile(
    r"""
    (?: (?:the[ ])? (?:(?:correct|closest|nearest|right)[ ])? (?:option|choice|answer)
        (?:[ ]is)? | 选[择项]?
      | (?: (?:most[ ])?[a-z]+ly | therefore | thus | la ) ,? (?=[ ]\(?(?-i:[A-Z])\b) ) [: ]*
    """,
    re.IGNORECASE | re.VERBOSE,
)
_LETTER = re.compile(
    r"""
      [(\[] [ ]? ([A-Za-z]) [ ]? [)\]] [.:]?
    | ([A-Za-z]) (?: \) | $ )
    | ([A-Z]) (?: [.:、,;] | [ ]- (?=[ ]) | (?=[ ]\(|[\u3040-\ud7af]) )
    # A capital that begins a phrase is a letter, unless it is the article or the pronoun.
    | ([B-HJ-Z] | [AI] (?=[ ](?:is|as|because|since|which|or|and|[^a-z]))) (?=[ ][^=<>+*/^])
    """,
    re.VERBOSE,
)
# "So it is (B) 12 cm", but not "f(A)" or "(A, B)".
_LETTER_IN_PROSE = re.compile(
    r"""
      (?: (?<![A-Za-z\d)]) \( | (?i:\boption|\bchoice|\bchoose) [ ] \(? | 选项 )
      ([A-Z]) (?![A-Za-z,(]) \)?
    | (?<![A-Za-z]) ([A-Z]) (?= [ ]is[ ](?:the[ ])?(?:correct|right|best)\b | 选?项?正确 )
    """,
    re.VERBOSE,
)
_LABEL = re.compile(r"(?:- )?\(?([A-Z])(?:\)|\.(?![A-Za-z]\.)|$)")
# What follows a letter if the reply picks a second one, which is written `#`. A letter that begins
# a phrase, as the article does, counts only after "and" or "or".
_ANOTHER_LETTER = r"""(?x)
      [ ,;/、&]* (?: \(\#\) | \# (?= $ | [,.)/、] | [ ](?:and|or)\b ) )
    | [ ,]* (?:and|or|或|和) [ ]? (?:option[ ])? \(? \# (?![A-Za-z])
    | [^.]* (?: \bor\b | 或 ) [ ]? (?:[a-z]+[ ])? \(? \# (?:[.)]|$)
    | [^.]* (?: [,;] | \band ) [ ] \# [.)][ ]
"""
_DENIAL = re.compile(
    r"\b(?:none|not|neither|incorrect|wrong|eliminate|out)\b|n't\b|不", re.IGNORECASE
)
_RULED_OUT = re.compile(r"is (?:wrong|incorrect|not)\b|是?(?:错|不[符正对满成])")
_REMARK = re.compile(r" \([^()]*\)$|,? (?:because|since|which|as|is the|is correct)\b.*")
# Data sets write options in plain text, and models copy them in LaTeX.
_as_plain_text = rewriter(
    (r"\\frac ?(?:\{(\d+)\}|(\d))(?:\{(\d+)\}|(\d))", r" \1\2/\3\4"),
    (r"\^\{?\\circ\}?", "°"),
    (r"(?:\\sqrt|sqrt|√) ?(?:[{(](\w+)[})]|(\d+))", r"√\1\2 "),
    (r"\\pi\b", "π"),
    (r"\\times\b", "×"),
)
_CURRENCY = re.compile(r"(?:Rs?\.?|[€£¥₹])?", re.IGNORECASE)
_UNIT = re.compile(r"(?![ei]$|pi$)(?:[%°]|[a-zA-Z/ .]*(?:\^?[23])?|[\u4e00-\u9fff]+)")


# One letter must be left for the option that swapping adds.
_MOST_OPTIONS = 25
Form = Literal["letter", "text", "index_from_0", "index_from_1"]


class Choice(Scorer):
    name = "choice"
    summary = "The option that the gold names"
    version = 5
    metrics: ClassVar[Sequence[Metric]] = (Metric("accuracy", right_or_wrong=True),)
    answer_format = "the letter of the right option, in brackets"
    has_options = True

    gold_is: Form | None = None

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        return final_choice(reply, problem.options)

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        right = prediction is not None and self.same_answer(prediction, sample.gold, sample.problem)
        return {metric.name: right for metric in self.metrics}

    def same_answer(self, a: Answer, b: Answer, problem: Problem) -> bool:
        return len({self.identity(unlabelled(it)[0], problem.options) for it in (a, b)}) == 1

    def identity(self, index: int, options: Sequence[str]) -> object:
        """Return what makes two options one answer. Some differ only in case or punctuation."""
        return options[index]

    def format_gold(self, sample: Sample) -> str:
        return labelled(unlabelled(sample.gold)[0])

    def read_golds(self, drafts: Sequence[Draft]) -> Iterator[Sample]:
        forms = [self.gold_is] if self.gold_is else get_args(Form)
        for draft, index in zip(drafts, _indices(drafts, forms), strict=True):
            yield draft.completed(labelled(index, draft.sample.problem.options[index]))


class ChoiceByLetter(Choice):
    """COFT's protocol, whose paper calls the share of right answers precision."""

    metrics = (Metric("precision", unit="fraction", right_or_wrong=True),)
    answer_format = "the letter of that option, in brackets"

    def identity(self, index: int, options: Sequence[str]) -> object:
        return index


class ChoiceInFull(Choice):
    """CoMAT's protocol, in which only the option's full text is an exact match."""

    metrics = tuple(Metric(it, right_or_wrong=True) for it in ("exact_match", "choice_accuracy"))
    answer_format = "the letter of the right option and then its full text, copied exactly"
    default_method = "cot"
    max_tokens = Number.max_tokens

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        scores = super().score(prediction, sample)
        return {**scores, "exact_match": scores["exact_match"] and bool(unlabelled(prediction)[1])}

    def identity(self, index: int, options: Sequence[str]) -> object:
        # AQuA has four golds whose text another option repeats.
        return option_text(options[index])

    def format_gold(self, sample: Sample) -> str:
        return str(sample.gold)


def final_choice(reply: Reply, options: Sequence[str]) -> str | None:
    """`(B) 12 cm` if the reply gives that option's full text, and `(B)` if it only picks it."""
    found = find(reply)
    for span, before in zip_longest(found.spans, found.spans[1:]):
        text = _tidy(_certain(span))
        if choice := _choice(text, options):
            # A box may hold the letter alone, in or after the line that has the text too.
            line = span.form == "box" and before and _choice(_certain(before), options)
            return line if line and line.startswith(choice) else choice
        # "None of the options fits" takes back whatever went before, and so does "A or C".
        wavers = _LETTER.match(text) and not text.islower() and not _RULED_OUT.search(text)
        if wavers or re.match("(?i)none|neither", text) or DECLINES.match(text):
            return None
    return _unmarked(found, options) if found.lines and found.finished else None


def option_text(option: str) -> str:
    """Return what stays the same when an option is copied."""
    return _spelled(option).casefold()


def _spelled(option: str) -> str:
    return spelling(_as_plain_text(without_markup(option)))


def quantity(option: str) -> tuple[str, str] | None:
    """Return the value and the unit of an option that is one number."""
    text = plain(unwrapped(without_markup(option)))
    match numbers(text):
        case [number] if number.value and _CURRENCY.fullmatch(text[: number.start].strip()):
            unit = text[number.end :].strip()
            return (number.value, unit) if _UNIT.fullmatch(unit) else None
    return None


def _unmarked(found: Found, options: Sequence[str]) -> str | None:
    """Find an option that opens the reply, that its last line picks, or on a line apart."""
    lines = found.lines
    labels = [(at, _LABEL.match(_tidy(line))) for at, line in enumerate(lines)]
    letters = {at: it[1] for at, it in labels if it and it[1] in _letters(options)}
    last = max(letters, default=None)
    # A reply that goes through the options has picked none by doing so.
    lists = len(set(letters.values())) > 1
    if 0 in letters and (not lists or (1 not in letters and lines[1].endswith(":"))):
        return _choice(lines[0], options)
    if last and lines[last - 1].endswith((":", "：")):
        return _choice(lines[last], options)
    if last == len(lines) - 1:
        return None if lists else _choice(lines[-1], options)
    apart = _choice(lines[last], options) if last and not lists else None
    in_full = apart if apart and unlabelled(apart)[1] else None
    return _choice(last_sentence(lines[-1]), options) or in_full


def _letters(options: Sequence[str]) -> str:
    return ascii_uppercase[: len(options)]


def _certain(span: Span) -> str:
    """Read an answer that was cut off, of which only a closed letter is certain."""
    if not span.cut:
        return span.text
    closed = re.match(r"\(?[A-Z]\)", _tidy(span.text))
    return span.sentence or (closed[0] if closed else "")


def _choice(text: str, options: Sequence[str]) -> str | None:
    """Find the option by its text, else by its letter, else by its value."""
    text, texts = _tidy(text), [*map(_spelled, options)]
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
    # The next sentence may go on to the other options.
    if letter[0].endswith(".") and re.search(r" (?:is|are) ", first_sentence(rest)):
        rest = ""
    hedged = re.match(_ANOTHER_LETTER.replace(r"\#", f"[{_letters(options)}]"), rest)
    return None if hedged or _RULED_OUT.match(rest) or index >= len(options) else labelled(index)


def _lone_letter(sentence: str) -> re.Match[str] | None:
    found = list(_LETTER_IN_PROSE.finditer(sentence))
    certain = len({match[1] or match[2] for match in found}) == 1
    return found[0] if certain and not _DENIAL.search(sentence[: found[0].start()]) else None


def _by_text(text: str, texts: list[str]) -> int | None:
    """Return the option that `text` spells out, perhaps in brackets or with a remark after it."""
    sentence = first_sentence(text)
    bracketed = sentence[1:-1] if sentence[:1] + sentence[-1:] in ("()", '""') else ""
    for wording in (text, sentence, _REMARK.sub("", sentence), bracketed):
        # Options may differ in nothing but case, as genotypes do.
        spelled, folded = _spelled(wording), [it.casefold() for it in texts]
        if wording and spelled.casefold() in folded:
            return texts.index(spelled) if spelled in texts else folded.index(spelled.casefold())
    return None


def _by_value(text: str, options: Sequence[str]) -> str | None:
    given = quantity(text)
    # A unit may be left out or shortened: `36` and `36 min` are `36 minutes`.
    same = [(it, own) for it in options if given and (own := quantity(it)) and own[0] == given[0]]
    matching = [option for option, own in same if given and not units_differ(own[1], given[1])]
    return labelled(options.index(matching[0])) if len(set(matching)) == 1 else None


def _tidy(text: str) -> str:
    return unquoted(unwrapped(without_markup(text)).strip("*_ "))


def checked_options(row: Row, options: Sequence[str]) -> tuple[str, ...]:
    if not 2 <= len(options) <= _MOST_OPTIONS or not all(options):
        raise row.error(
            f"{sum(map(bool, options))} option(s) found. Give 2 to {_MOST_OPTIONS}, none empty."
        )
    return tuple(options)


def choice_gold(row: Row, column: str, options: Sequence[str]) -> str:
    """Read a gold that is a letter, or an index that counts from 0."""
    given = ", ".join(row.texts(column))
    # A column of indices may have been through a float type.
    name = narrow(given).removesuffix(".0").strip("(). ").upper()
    for index, text in enumerate(options):
        if name == str(index) or f"({name})" == labelled(index):
            return labelled(index, text)
    raise row.error(
        f"{column!r} is {given[:60]!r}, which names none of the {len(options)} options. "
        "Give one letter, or an index from 0."
    )


def _indices(drafts: Sequence[Draft], forms: Sequence[Form]) -> list[int]:
    """Read the golds in the one form that suits every row."""
    readings = {form: [_index(draft, form) for draft in drafts] for form in forms}
    fitting = {form: found for form, found in readings.items() if -1 not in found}
    if not fitting:
        form = min(readings, key=lambda form: readings[form].count(-1))
        map_rows(_refuse_gold, (it for it in drafts if _index(it, form) == -1), repeat(form))
    first, *others = fitting.values()
    for place, draft in enumerate(drafts):
        if any(other[place] != first[place] for other in others):
            raise draft.row.error(
                f"the golds could each be an option's {' or '.join(fitting)}. Say which, as in "
                f"`scorer: {{name: choice, gold_is: {next(iter(fitting))}}}`."
            )
    return first


def _refuse_gold(draft: Draft, form: Form) -> NoReturn:
    raise draft.row.error(
        f"{draft.gold_column!r} is {draft.row.filled(draft.gold_column)[:60]!r}, which is no "
        f"option's {form.replace('_', ' ')}. Write every gold in one way: as a letter, as the "
        "option's text, or as its index."
    )


def _index(draft: Draft, form: Form) -> int:
    """Return -1 if the gold names no option in that form."""
    gold, options = draft.row.optional(draft.gold_column), draft.sample.problem.options
    places = range(len(options))
    if form == "text":
        folded = [option.casefold() for option in options]
        names, gold = (options, gold) if gold in options else (tuple(folded), gold.casefold())
    elif form == "letter":
        names, gold = tuple(labelled(at)[1] for at in places), narrow(gold).strip("(). ").upper()
    else:
        # A column of indices may have been through a float type.
        first = 1 if form == "index_from_1" else 0
        names, gold = tuple(str(first + at) for at in places), gold.removesuffix(".0")
    return names.index(gold) if gold in names else -1
