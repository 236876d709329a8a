"""One of a row's options. Its gold may be a letter, the option's text or an index."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Literal, NoReturn, get_args

from ray_eval.benchmarks.answers import choices
from ray_eval.benchmarks.own.scorers.base import Entry, Scorer
from ray_eval.core.generation import Reply
from ray_eval.core.metric import Metric, Scores
from ray_eval.core.rows import map_rows
from ray_eval.core.sample import Answer, Problem, Sample, labelled, unlabelled
from ray_eval.scoring.formulas import formulated
from ray_eval.scoring.parsing.markup import narrow

Form = Literal["letter", "text", "index_from_0", "index_from_1"]


class Choice(Scorer):
    name = "choice"
    summary = "The option that the gold names"
    has_options = True

    gold_is: Form | None = None

    @property
    def answer_format(self) -> str:
        return "the letter of the right option, in brackets"

    @property
    def metrics(self) -> list[Metric]:
        return [formulated("accuracy", right_or_wrong=True)]

    def samples(self, entries: Sequence[Entry]) -> Iterator[Sample]:
        forms = [self.gold_is] if self.gold_is else get_args(Form)
        for entry, index in zip(entries, _indices(entries, forms), strict=True):
            yield entry.completed(labelled(index, entry.sample.problem.options[index]))

    def parse(self, reply: Reply, problem: Problem) -> Answer:
        return choices.parse(reply, problem)

    def score(self, prediction: Answer, sample: Sample) -> Scores:
        right = prediction is not None and self.agree(prediction, sample.gold, sample.problem)
        return {"accuracy": right}

    def agree(self, a: Answer, b: Answer, problem: Problem) -> bool:
        """By the text as it stands: options may differ in nothing but case or punctuation."""
        return len({problem.options[unlabelled(choice)[0]] for choice in (a, b)}) == 1

    def spell(self, sample: Sample) -> str:
        return choices.spell(sample)


def _indices(entries: Sequence[Entry], forms: Sequence[Form]) -> list[int]:
    """In the one way that suits every row."""
    readings = {form: [_index(entry, form) for entry in entries] for form in forms}
    fitting = {form: found for form, found in readings.items() if -1 not in found}
    if not fitting:
        form = min(readings, key=lambda form: readings[form].count(-1))
        map_rows(_refuse, (it for it in entries if _index(it, form) == -1), repeat(form))
    first, *others = fitting.values()
    for place, entry in enumerate(entries):
        if any(other[place] != first[place] for other in others):
            raise entry.row.error(
                f"the golds could each be an option's {' or '.join(fitting)}. Say which, as in "
                f"`scorer: {{name: choice, gold_is: {next(iter(fitting))}}}`."
            )
    return first


def _refuse(entry: Entry, form: Form) -> NoReturn:
    raise entry.row.error(
        f"{entry.gold_column!r} is {entry.row.filled(entry.gold_column)[:60]!r}, which is no "
        f"option's {form.replace('_', ' ')}. Write every gold in one way: as a letter, as the "
        "option's text, or as its index."
    )


def _index(entry: Entry, form: Form) -> int:
    """-1 if the gold names no option in that form."""
    gold, options = entry.row.optional(entry.gold_column), entry.sample.problem.options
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
