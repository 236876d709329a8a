"""A custom benchmark: its keys, and how they make samples of a table's rows."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, repeat, takewhile
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, PrivateAttr, model_validator

from ray_eval.config.registry import NAME, RESERVED, BenchmarkPlugin, scorer_of
from ray_eval.config.sections import BenchmarkSpec, OneOrMore, Text
from ray_eval.config.template import Template, within
from ray_eval.core.benchmark import Benchmark, Split
from ray_eval.core.errors import InputError, unknown
from ray_eval.core.plugins import plugin_errors
from ray_eval.core.results import OVERALL
from ray_eval.core.rows import BadRows, Row, RowError, mangled_command, map_rows, slug, to_row
from ray_eval.core.sample import Problem, Sample, texts
from ray_eval.core.scorer import Draft, Scorer
from ray_eval.data.files import read_rows
from ray_eval.data.passages import listed_passages, retrieved
from ray_eval.scorers.choice import checked_options
from ray_eval.scorers.labels import keyword, spellings

_LETTERS = "abcdefghijklmnopqrstuvwxy"
# How the column of the option with a letter may be named.
_FORMS = ("{}", "option_{}", "choice_{}")
_FAILED_FORMULA = re.compile(r"#(?:N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!)")


def _free(name: str) -> str:
    if name in (*RESERVED["benchmark"], OVERALL, "default"):
        raise ValueError(f"{name!r} is taken. Give your benchmark a name of its own.")
    if not NAME.fullmatch(name):
        raise ValueError(f"{name!r} will not do. Use letters, digits, _, . and -.")
    return name


def _template(source: str) -> str:
    Template(source)
    return source


Column = Annotated[Text, AfterValidator(slug)]


class CustomSpec(BenchmarkSpec):
    # Columns are named by their slugs, and an empty name stands for no column.
    name: Annotated[str, AfterValidator(_free)]
    prompt: Annotated[Text, AfterValidator(_template)]
    scorer: Annotated[Scorer, BeforeValidator(scorer_of)]
    gold: Column = ""
    instruction: str = ""
    id: Column = ""
    subset: Column = ""
    cluster: Column = ""
    options: OneOrMore[Column] = ()
    documents: OneOrMore[Column] = ()
    passages: Column = ""

    _plugin: BenchmarkPlugin | None = PrivateAttr(None)

    @property
    def benchmark(self) -> Benchmark:
        plugin = self._plugin.plugin if self._plugin else None
        return Benchmark(
            name=self.name,
            splits={"test": Split(Path(plugin.source.address) if plugin else ())},
            load=self._load,
            scorer=self.scorer,
            id_columns=(self.id,) if self.id else (),
            prompt_columns=tuple(Template(self.prompt).quoted),
            open_book_split="test" if self.passages or self.corpus else "",
            is_custom=True,
            plugin=plugin,
        )

    @property
    def columns(self) -> dict[str, Sequence[str]]:
        """The columns that it reads, apart from the prompt's, by the key that names them."""
        single = ("gold", "id", "subset", "cluster", "passages")
        named = {key: (column,) for key in single if (column := getattr(self, key))}
        scored = [*map(slug, self.scorer.columns)]
        return {**named, "options": self.options, "documents": self.documents, "scorer": scored}

    @property
    def variant(self) -> tuple[str, ...]:
        return tuple(f"{name}={value}" for name, value in self._plugin_options.items())

    @property
    def source(self) -> str:
        return repr(self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        written = super().to_dict()
        if not self._plugin:
            return written | {"scorer": self.scorer.to_dict()}
        common = {key: it for key, it in written.items() if key in BenchmarkSpec.model_fields}
        return common | self._plugin_options

    @property
    def _plugin_options(self) -> dict[str, Any]:
        return self._plugin.model_dump(mode="json", exclude_defaults=True) if self._plugin else {}

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        template, scorer = Template(self.prompt), self.scorer
        if scorer.needs_gold and not self.gold:
            raise ValueError("`gold` is missing. Name the column that holds the right answers.")
        if self.gold in template.columns or (self.gold and template.shows(self.gold)):
            raise ValueError(
                f"the prompt shows {self.gold!r}, the gold. Remove it from the prompt."
            )
        if self.gold and self.gold in (*self.documents, *self.options, self.passages):
            raise ValueError(
                f"the model would be shown {self.gold!r}, the gold. Name another column."
            )
        if scorer.marks_prompt and not template.is_bare:
            raise ValueError(
                f'{scorer.name} are parts of one column, so write the prompt as "{{{{ text }}}}", '
                "and the task in `instruction`."
            )
        if self.options and not scorer.has_options:
            raise ValueError("`options` are for `scorer: choice`. Or put them into the prompt.")
        return self

    def _load(self, path: Path, subset: str) -> list[Sample]:
        template, plugin = Template(self.prompt), self._plugin
        with BadRows() as bad:
            if plugin and plugin.plugin and path == Path(plugin.plugin.source.address):
                found: Iterable[Row] = _rows_of(plugin)
            else:
                known_by = self.gold or template.columns[0]
                header = dict.fromkeys([known_by.partition(".")[0], known_by])
                found = read_rows(path, header, under="data", keep_spaces=True)
            fields = [it for named in self.columns.values() for it in named if "." in it]
            fields += [*template.fields, *(f"{holder}.a" for holder in _holders(self))]
            rows = list(bad.map(lambda row: _unpacked(row, fields) if fields else row, found))
            present = {slug(name) for name in {name for row in rows for name in row.cells}}
            spec = _completed(self, present, path)
            columns = _columns(spec, template, present, path)
            _refuse_stray_template(spec, present)
            used = bad.map(_narrowed, rows, repeat(columns))
            drafts = list(bad.map(partial(_draft, spec, template), used, count()))
            for error in _twins(drafts):
                bad.add(error)
            samples = list(self.scorer.read_golds(drafts)) if drafts else []
        subsets = spellings(draft.sample.subset for draft in drafts)
        samples = [replace(sample, subset=subsets[keyword(sample.subset)]) for sample in samples]
        if not self.passages:
            return samples
        return map_rows(_with_passages, samples, drafts, repeat(self.passages))


def _rows_of(plugin: BenchmarkPlugin) -> list[Row]:
    with plugin_errors(plugin.plugin):
        if not (records := [_as_json(dict(record)) for record in plugin.rows()]):
            raise ValueError("it gave no rows")
    numbered = enumerate(records, 1)
    return [to_row(f"{plugin.name}, row {n}", record, typed=True) for n, record in numbered]


def _as_json(value: Any) -> Any:
    """Turn collections into lists and mappings, or they would be read in their printed form."""
    if isinstance(value, Mapping):
        return {str(name): _as_json(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        return [*map(_as_json, value)]
    if isinstance(value, set | frozenset):
        return sorted(map(_as_json, value), key=str)
    return value


def _completed(spec: CustomSpec, present: set[str], path: Path) -> CustomSpec:
    """Fill in the columns that have default names."""
    if not spec.id and "id" in present:
        spec = spec.model_copy(update={"id": "id"})
    if not (holders := _holders(spec)):
        return spec
    forms = [*(f"{name}.{{}}" for name in holders), *(() if spec.options else _FORMS)]
    listed = [[name] for name in holders if name in present]
    found = [*listed, *filter(None, (_lettered(form, present) for form in forms))]
    if spec.options and not found:
        return spec
    if not found:
        raise InputError(
            f"{path} has no column `options` or `choices`, nor A, B and so on. Name the options' "
            "columns in `options`. If the prompt holds them, use `scorer: labels`."
        )
    return spec.model_copy(update={"options": tuple(found[0])})


def _holders(spec: CustomSpec) -> tuple[str, ...]:
    """Return the columns of which one may hold all options, as a list or an object of letters."""
    if spec.options[1:] or not spec.scorer.has_options:
        return ()
    return spec.options or ("options", "choices")


def _lettered(form: str, present: set[str]) -> list[str]:
    """Return the columns from A on. After C, a Q is another column, but an E shows a missing D."""
    names = [*map(form.format, _LETTERS)]
    run = [*takewhile(present.__contains__, names)]
    return run if run[1:] and present.isdisjoint(names[len(run) : len(run) + 2]) else []


def _columns(spec: CustomSpec, template: Template, present: set[str], path: Path) -> set[str]:
    named = spec.columns | {"prompt": tuple(template.columns)}
    for key, column in ((key, it) for key, columns in named.items() for it in columns):
        where = f"{path}, for the `{key}` of {spec.name}"
        if not (found := sorted(name for name in present if within(name, column))):
            raise InputError(f"{where}: {unknown('column', column, present)}")
        takes_objects = key in ("prompt", "scorer") or (key == "gold" and spec.scorer.plugin)
        if column not in found and not takes_objects:
            raise InputError(
                f"{where}: {column!r} is an object. Name a field, such as {found[-1]}; or if the "
                "file has an object for each column, save it with one for each row."
            )
    # A misspelt field would pass for an empty one.
    for field in template.fields:
        siblings = [name for name in present if name.startswith(f"{field.rpartition('.')[0]}.")]
        if siblings and not any(within(name, field) for name in siblings):
            where = f"{path}, for the `prompt` of {spec.name}"
            raise InputError(f"{where}: {unknown('field', field, siblings)}")
    return {column for columns in named.values() for column in columns}


def _refuse_stray_template(spec: CustomSpec, present: set[str]) -> None:
    fixed = {"instruction": spec.instruction, "scorer": str(spec.scorer.to_dict())}
    for key, text in fixed.items():
        for name in re.findall(r"\{\{ *([\w.]+) *\}\}", text):
            if slug(name) in present:
                raise InputError(
                    f"the `{key}` of {spec.name} is the same for every row, so {name!r} "
                    "would not be filled in. Name columns in the `prompt` alone."
                )


def _draft(spec: CustomSpec, template: Template, row: Row, number: int) -> Draft:
    unshown = [column for column in spec.options if not template.shows(column)]
    lists_options = len(unshown) == len(spec.options)
    if not lists_options and (hidden := next(filter(row.optional, unshown), None)):
        raise row.error(f"the prompt shows some options, but not {hidden!r}. Name all or none.")
    problem = Problem(
        template.render(row, spec.options),
        spec.instruction,
        spec.scorer.answer_format,
        options=_options(row, spec.options),
        documents=tuple(filter(None, _documents(row, spec.documents))),
        lists_options=lists_options,
    )
    subset = spec.subset and row.filled(spec.subset)
    if subset == "all":
        raise row.error("the subset `all` is the name of their total. Rename it.")
    name = row.filled(spec.id) if spec.id else str(number)
    columns = {column: row.content(slug(column)) for column in spec.scorer.columns} or None
    sample = Sample(name, problem, None, subset, row.optional(spec.cluster), columns=columns)
    return Draft(row, spec.gold, template.columns[0], sample)


def _options(row: Row, columns: Sequence[str]) -> tuple[str, ...]:
    """Read a list, or one option from each column. A question may leave the last ones empty."""
    options = row.lines(columns[0]) if len(columns) == 1 else [*map(row.optional, columns)]
    while options and not options[-1]:
        options.pop()
    return checked_options(row, options) if columns else ()


def _documents(row: Row, columns: Sequence[str]) -> Iterator[str]:
    for column in columns:
        yield from (replace(row, cells={column: it}).indented(column) for it in row.values(column))


def _twins(drafts: Sequence[Draft]) -> Iterator[RowError]:
    first: dict[str, Row] = {}
    for draft in drafts:
        if (other := first.setdefault(draft.sample.id, draft.row)) is not draft.row:
            place = other.where.rpartition(", ")[2]
            yield draft.row.error(
                f"the id {draft.sample.id!r} is also at {place}. Make ids unique."
            )


def _with_passages(sample: Sample, draft: Draft, column: str) -> Sample:
    found = listed_passages(Row(draft.row.where, {"passages": draft.row.cells[column]}))
    return replace(sample, retrieved=retrieved(found, texts(sample.gold)))


def _narrowed(row: Row, columns: Collection[str]) -> Row:
    """Keep just those columns, and the fields of any object among them. An absent one is null."""
    cells: dict[str, Any] = {}
    for written, value in row.cells.items():
        name = slug(written)
        if any(within(name, column) for column in columns):
            if name in cells:
                raise row.error(f"two columns are named {name!r}. Rename one.")
            for item in value if isinstance(value, list) else [value]:
                _refuse_damaged(row, name, item if isinstance(item, str) else "")
            cells[name] = value
    absent = sorted(column for column in columns if column not in cells)
    return replace(row, cells=cells | dict.fromkeys(absent))


def _refuse_damaged(row: Row, column: str, text: str) -> None:
    if not row.typed and _FAILED_FORMULA.fullmatch(text.strip()):
        raise row.error(f"{column!r} is {text}, a formula that failed. Mend the cell.")
    if command := mangled_command(text):
        raise row.error(f"in {column!r}, {command} was read as an escape. Double each backslash.")


def _unpacked(row: Row, columns: Collection[str]) -> Row:
    """Add the fields of each object that the file holds as text, if one of them is named."""
    for written in list(row.cells):
        if any(column.startswith(f"{slug(written)}.") for column in columns):
            row = row.unpacked(written)
    return row
