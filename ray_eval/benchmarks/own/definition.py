"""From a definition and its rows to a benchmark like any other."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, repeat, takewhile
from pathlib import Path

from ray_eval.benchmarks.answers import choices
from ray_eval.benchmarks.own.columns import keyword, narrowed, spellings, unpacked, within
from ray_eval.benchmarks.own.plugin import BenchmarkPlugin, rows_of
from ray_eval.benchmarks.own.scorers.base import Entry, Scorer
from ray_eval.benchmarks.own.scorers.plugin import Plugged
from ray_eval.benchmarks.own.template import Template
from ray_eval.core.benchmark import Benchmark, Split
from ray_eval.core.errors import InputError, unknown
from ray_eval.core.keys import digest
from ray_eval.core.plugins import reference_to
from ray_eval.core.rows import BadRows, Row, RowError, map_rows, slug
from ray_eval.core.sample import Problem, Sample, texts
from ray_eval.data.files import read_rows
from ray_eval.data.passages import listed_passages, retrieved

_SPLIT = "test"
_LETTERS = "abcdefghijklmnopqrstuvwxy"
# How the column of the option with a letter may be named.
_FORMS = ("{}", "option_{}", "choice_{}")


@dataclass(frozen=True, kw_only=True)
class Definition:
    """Columns are named by their slugs. An empty name is a column that there is not."""

    name: str
    prompt: str
    instruction: str
    scorer: Scorer
    gold: str
    id: str
    subset: str
    cluster: str
    options: tuple[str, ...]
    documents: tuple[str, ...]
    passages: str
    # What gives the rows, if no file does.
    plugin: BenchmarkPlugin | None

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        """By the key that names them."""
        single = ("gold", "id", "subset", "cluster", "passages")
        named = {key: (column,) for key in single if (column := getattr(self, key))}
        return named | {"options": self.options, "documents": self.documents}


def benchmark_of(definition: Definition, *, retrieves: bool) -> Benchmark:
    scorer, plugin = definition.scorer, definition.plugin
    source = Path(reference_to(type(plugin)).origin.address) if plugin else None
    return Benchmark(
        name=definition.name,
        # So that no score outlives a change to its scorer.
        version=int(digest(scorer.to_dict(), scorer.revision)[:7], 16),
        summary="",
        splits={_SPLIT: Split(source or (), rows=0, fingerprint=None)},
        load=partial(_load, definition, source),
        parse=scorer.parse,
        score=scorer.score,
        metrics=(replace(scorer.metrics[0], primary=True), *scorer.metrics[1:]),
        max_tokens=scorer.max_tokens,
        default_method=scorer.default_method,
        agree=scorer.agree,
        spell=scorer.spell,
        # Only the scorers of lists accept one as a prediction, and only `judge` makes a case.
        accept=getattr(scorer, "accept", None),
        case=getattr(scorer, "case", None),
        id_columns=(definition.id,) if definition.id else (),
        prompt_columns=tuple(Template(definition.prompt).quoted),
        open_book_split=_SPLIT if retrieves else "",
        scorer=scorer.to_dict(),
        scored_by_plugin=isinstance(scorer, Plugged),
    )


def _load(definition: Definition, source: Path | None, path: Path, subset: str) -> list[Sample]:
    template = Template(definition.prompt)
    with BadRows() as bad:
        if definition.plugin and path == source:
            found: Iterable[Row] = rows_of(definition.plugin)
        else:
            known_by = definition.gold or template.columns[0]
            header = dict.fromkeys([known_by.partition(".")[0], known_by])
            found = read_rows(path, header, under="data", keep_spaces=True)
        fields = [it for named in definition.columns.values() for it in named if "." in it]
        fields += [*template.fields, *(f"{holder}.a" for holder in _holders(definition))]
        rows = list(bad.map(lambda row: unpacked(row, fields) if fields else row, found))
        present = {slug(name) for name in {name for row in rows for name in row.cells}}
        definition = _completed(definition, present, path)
        columns = _columns(definition, template, present, path)
        _refuse_stray_template(definition, present)
        used = bad.map(narrowed, rows, repeat(columns))
        entries = list(bad.map(partial(_entry, definition, template), used, count()))
        for error in _twins(entries):
            bad.add(error)
        samples = list(definition.scorer.samples(entries)) if entries else []
    subsets = spellings(entry.sample.subset for entry in entries)
    samples = [replace(sample, subset=subsets[keyword(sample.subset)]) for sample in samples]
    if not definition.passages:
        return samples
    return map_rows(_with_passages, samples, entries, repeat(definition.passages))


def _completed(definition: Definition, present: set[str], path: Path) -> Definition:
    """With the columns that go without saying."""
    if not definition.id and "id" in present:
        definition = replace(definition, id="id")
    if not (holders := _holders(definition)):
        return definition
    forms = [*(f"{name}.{{}}" for name in holders), *(() if definition.options else _FORMS)]
    listed = [[name] for name in holders if name in present]
    found = [*listed, *filter(None, (_lettered(form, present) for form in forms))]
    if definition.options and not found:
        return definition
    if not found:
        raise InputError(
            f"{path} has no column `options` or `choices`, nor A, B and so on. Name the options' "
            "columns in `options`. If the prompt holds them, use `scorer: labels`."
        )
    return replace(definition, options=tuple(found[0]))


def _holders(definition: Definition) -> tuple[str, ...]:
    """The columns of which one may hold all options, as a list or an object of letters."""
    if definition.options[1:] or not definition.scorer.has_options:
        return ()
    return definition.options or ("options", "choices")


def _lettered(form: str, present: set[str]) -> list[str]:
    """From A on. After A, B and C, Q is some other column, but E means that D is missing."""
    names = [*map(form.format, _LETTERS)]
    run = [*takewhile(present.__contains__, names)]
    return run if run[1:] and present.isdisjoint(names[len(run) : len(run) + 2]) else []


def _columns(definition: Definition, template: Template, present: set[str], path: Path) -> set[str]:
    named = definition.columns | {"prompt": tuple(template.columns)}
    for key, column in ((key, it) for key, columns in named.items() for it in columns):
        where = f"{path}, for the `{key}` of {definition.name}"
        if not (found := sorted(name for name in present if within(name, column))):
            raise InputError(f"{where}: {unknown('column', column, present)}")
        takes_objects = key == "prompt" or (key == "gold" and definition.scorer.takes_objects)
        if column not in found and not takes_objects:
            raise InputError(
                f"{where}: {column!r} is an object. Name a field, such as {found[-1]}; or if the "
                "file has an object for each column, save it with one for each row."
            )
    # A misspelt field would pass for an empty one.
    for field in template.fields:
        siblings = [name for name in present if name.startswith(f"{field.rpartition('.')[0]}.")]
        if siblings and not any(within(name, field) for name in siblings):
            where = f"{path}, for the `prompt` of {definition.name}"
            raise InputError(f"{where}: {unknown('field', field, siblings)}")
    return {column for columns in named.values() for column in columns}


def _refuse_stray_template(definition: Definition, present: set[str]) -> None:
    fixed = {"instruction": definition.instruction, "scorer": str(definition.scorer.to_dict())}
    for key, text in fixed.items():
        for name in re.findall(r"\{\{ *([\w.]+) *\}\}", text):
            if slug(name) in present:
                raise InputError(
                    f"the `{key}` of {definition.name} is the same for every row, so {name!r} "
                    "would not be filled in. Name columns in the `prompt` alone."
                )


def _entry(definition: Definition, template: Template, row: Row, number: int) -> Entry:
    unshown = [column for column in definition.options if not template.shows(column)]
    lists_options = len(unshown) == len(definition.options)
    if not lists_options and (hidden := next(filter(row.optional, unshown), None)):
        raise row.error(f"the prompt shows some options, but not {hidden!r}. Name all or none.")
    problem = Problem(
        template.render(row, definition.options),
        definition.instruction,
        definition.scorer.answer_format,
        options=choices.checked(row, _options(row, definition.options))
        if definition.options
        else (),
        documents=tuple(filter(None, _documents(row, definition.documents))),
        lists_options=lists_options,
    )
    subset = definition.subset and row.filled(definition.subset)
    if subset == "all":
        raise row.error("the subset `all` is the name of their total. Rename it.")
    name = row.filled(definition.id) if definition.id else str(number)
    cluster = row.optional(definition.cluster)
    sample = Sample(name, problem, None, subset, cluster)
    return Entry(row, definition.gold, template.columns[0], sample)


def _options(row: Row, columns: Sequence[str]) -> list[str]:
    """Of a list, or one from each column. A question may leave the last columns empty."""
    options = row.lines(columns[0]) if len(columns) == 1 else [*map(row.optional, columns)]
    while options and not options[-1]:
        options.pop()
    return options


def _documents(row: Row, columns: Sequence[str]) -> Iterator[str]:
    for column in columns:
        yield from (replace(row, cells={column: it}).indented(column) for it in row.values(column))


def _twins(entries: Sequence[Entry]) -> Iterator[RowError]:
    first: dict[str, Row] = {}
    for entry in entries:
        if (other := first.setdefault(entry.sample.id, entry.row)) is not entry.row:
            place = other.where.rpartition(", ")[2]
            yield entry.row.error(
                f"the id {entry.sample.id!r} is also at {place}. Make ids unique."
            )


def _with_passages(sample: Sample, entry: Entry, column: str) -> Sample:
    found = listed_passages(Row(entry.row.where, {"passages": entry.row.cells[column]}))
    return replace(sample, retrieved=retrieved(found, texts(sample.gold)))
