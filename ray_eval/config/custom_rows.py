"""Makes a custom benchmark's samples of a table's rows."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, repeat, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ray_eval.config.registry import BenchmarkPlugin
from ray_eval.config.template import Template, within
from ray_eval.core.errors import InputError, unknown
from ray_eval.core.generation import Reply, split_reasoning
from ray_eval.core.plugins import plugin_errors
from ray_eval.core.row_errors import BadRows, RowError, map_rows
from ray_eval.core.rows import Row, mangled_command, slug, to_row
from ray_eval.core.sample import Problem, Sample, texts
from ray_eval.core.scorer import Draft
from ray_eval.data.chats import Chat, read_chat, read_tools
from ray_eval.data.files import read_rows
from ray_eval.data.options import with_distractors
from ray_eval.data.passages import listed_passages, retrieved
from ray_eval.scorers.choice import checked_options
from ray_eval.scorers.code import Code
from ray_eval.scorers.labels import keyword, spellings
from ray_eval.scorers.structured import Json

if TYPE_CHECKING:
    from ray_eval.config.custom import CustomSpec

_LETTERS = "abcdefghijklmnopqrstuvwxy"
# How the column of the option with a letter may be named.
_FORMS = ("{}", "option_{}", "choice_{}")
_FAILED_FORMULA = re.compile(r"#(?:N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|CALC!)")
_VARIABLE = re.compile(r"\{\{ *([\w.]+)")
# The templates of `prompt` and of `instruction`, where those keys have one.
Templates = Mapping[str, Template]


def load_samples(
    spec: "CustomSpec", plugin: BenchmarkPlugin | None, path: Path, subset: str
) -> list[Sample]:
    templates = {"prompt": Template(spec.prompt)} if spec.prompt else {}
    with BadRows() as bad:
        if plugin and plugin.plugin and path == Path(plugin.plugin.source.address):
            found: Iterable[Row] = _rows_of(plugin)
        else:
            known_by = spec.gold or spec.messages or templates["prompt"].columns[0]
            header = dict.fromkeys([known_by.partition(".")[0], known_by])
            found = read_rows(path, header, under="data", keep_spaces=True)
        # The reader's own complaint about a row joins the others.
        rows = list(bad.map(lambda row: row, found))
        templates |= _instruction(spec, _present(rows))
        fields = [it for named in spec.columns.values() for it in named if "." in it]
        fields += [field for template in templates.values() for field in template.fields]
        fields += [f"{holder}.a" for holder in _holders(spec)]
        rows = list(bad.map(_unpacked, rows, repeat(fields))) if fields else rows
        spec = _completed(spec, present := _present(rows), path)
        columns = _columns(spec, templates, present, path)
        _refuse_stray_template(spec, present)
        used = bad.map(_narrowed, rows, repeat(columns))
        drafts = list(bad.map(partial(_draft, spec, templates), used, count()))
        for error in _twins(drafts):
            bad.add(error)
        if spec.distractors:
            samples = list(bad.map(_with_distractors, drafts, repeat(spec.distractors)))
        else:
            samples = list(spec.scorer.read_golds(drafts)) if drafts else []
    subsets = spellings(draft.sample.subset for draft in drafts)
    samples = [replace(sample, subset=subsets[keyword(sample.subset)]) for sample in samples]
    if not spec.passages:
        return samples
    return map_rows(_with_passages, samples, drafts, repeat(spec.passages))


def _present(rows: Sequence[Row]) -> set[str]:
    return {slug(name) for name in {name for row in rows for name in row.cells}}


def _instruction(spec: "CustomSpec", present: Collection[str]) -> Templates:
    """Braces alone do not make a template of it, since it may show JSON or LaTeX."""
    columns = {name.partition(".")[0] for name in present}
    named = {slug(name.partition(".")[0]) for name in _VARIABLE.findall(spec.instruction)}
    if columns.isdisjoint(named) and not re.search(r"\{\{ [\w.]+ [|}]|\{% ", spec.instruction):
        return {}
    try:
        template = Template(spec.instruction)
    except ValueError as error:
        raise InputError(f"the `instruction` of {spec.name}: {error}") from None
    if template.leaks(spec.gold):
        raise InputError(f"the `instruction` of {spec.name} shows the gold. Remove {spec.gold!r}.")
    return {"instruction": template}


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


def _completed(spec: "CustomSpec", present: set[str], path: Path) -> "CustomSpec":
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


def _holders(spec: "CustomSpec") -> tuple[str, ...]:
    """Return the columns of which one may hold all options, as a list or an object of letters."""
    if spec.options[1:] or spec.distractors or not spec.scorer.has_options:
        return ()
    return spec.options or ("options", "choices")


def _lettered(form: str, present: set[str]) -> list[str]:
    """Return the columns from A on. After C, a Q is another column, but an E shows a missing D."""
    names = [*map(form.format, _LETTERS)]
    run = [*takewhile(present.__contains__, names)]
    return run if run[1:] and present.isdisjoint(names[len(run) : len(run) + 2]) else []


def _columns(spec: "CustomSpec", templates: Templates, present: set[str], path: Path) -> set[str]:
    named = spec.columns | {key: template.columns for key, template in templates.items()}
    golds = ["gold"] if spec.scorer.plugin or spec.scorer.takes_objects else []
    for key, column in ((key, it) for key, columns in named.items() for it in columns):
        where = f"{path}, for the `{key}` of {spec.name}"
        if not (found := sorted(name for name in present if within(name, column))):
            raise InputError(f"{where}: {unknown('column', column, present)}")
        if column not in found and key not in (*templates, "scorer", "tools", *golds):
            raise InputError(
                f"{where}: {column!r} is an object. Name a field, such as {found[-1]}; or if the "
                "file has an object for each column, save it with one for each row."
            )
    # A misspelt field would pass for an empty one.
    for key, field in ((key, it) for key, own in templates.items() for it in own.fields):
        siblings = [name for name in present if name.startswith(f"{field.rpartition('.')[0]}.")]
        if siblings and not any(within(name, field) for name in siblings):
            where = f"{path}, for the `{key}` of {spec.name}"
            raise InputError(f"{where}: {unknown('field', field, siblings)}")
    return {column for columns in named.values() for column in columns}


def _refuse_stray_template(spec: "CustomSpec", present: set[str]) -> None:
    for name in _VARIABLE.findall(str(spec.scorer.to_dict())):
        if slug(name) in present:
            raise InputError(
                f"the `scorer` of {spec.name} is the same for every row, so {name!r} would not be "
                "filled in. For a rubric in each row, name its column in `rubric_column`."
            )


def _draft(spec: "CustomSpec", templates: Templates, row: Row, number: int) -> Draft:
    prompt = templates.get("prompt")
    unshown = [column for column in spec.options if not (prompt and prompt.shows(column))]
    lists_options = len(unshown) == len(spec.options)
    if not lists_options and (hidden := next(filter(row.optional, unshown), None)):
        raise row.error(f"the prompt shows some options, but not {hidden!r}. Name all or none.")
    filled = {key: it.render(row, spec.options, key) for key, it in templates.items()}
    chat = read_chat(row, spec.messages, goes_on=bool(prompt)) if spec.messages else Chat()
    problem = Problem(
        filled.get("prompt", chat.question),
        "\n\n".join(filter(None, [chat.system, filled.get("instruction", spec.instruction)])),
        spec.scorer.answer_format,
        options=_options(row, spec.options),
        documents=tuple(filter(None, _documents(row, spec.documents))),
        lists_options=lists_options,
        history=chat.history,
        tools=spec.tools and read_tools(row, spec.tools),
    )
    subset = spec.subset and row.filled(spec.subset)
    if subset == "all":
        raise row.error("the subset `all` is the name of their total. Rename it.")
    name = row.filled(spec.id) if spec.id else str(number)
    columns = {column: row.content(slug(column)) for column in spec.scorer.columns} or None
    sample = Sample(name, problem, None, subset, row.optional(spec.cluster), columns=columns)
    draft = Draft(row, spec.gold, prompt.columns[0] if prompt else spec.messages, sample)
    return draft if spec.gold or prompt else _with_last_turn_as_gold(draft, chat, spec)


def _with_last_turn_as_gold(draft: Draft, chat: Chat, spec: "CustomSpec") -> Draft:
    if chat.answer is None:
        if spec.scorer.needs_gold:
            raise draft.row.error(
                f"{spec.messages!r} does not end with the answer. Add it, or name a `gold` column."
            )
        return draft
    answer = split_reasoning(chat.answer).answer if isinstance(chat.answer, str) else chat.answer
    # A turn is a reply, which has words around its program, its JSON or its call.
    if isinstance(answer, str) and isinstance(spec.scorer, Code | Json):
        answer = spec.scorer.parse(Reply(answer, "stop"), draft.sample.problem)
        if answer is None:
            raise draft.row.error(
                f"the {spec.scorer.name} scorer cannot read the last turn of {spec.messages!r}. "
                "Mend it, or name a `gold` column."
            )
        answer = json.dumps(answer) if isinstance(spec.scorer, Json) else answer
    gold = {spec.messages: answer}
    row = replace(draft.row, cells={**draft.row.cells, **gold}, record=gold, typed=True)
    return replace(draft, row=row, gold_column=spec.messages)


def _with_distractors(draft: Draft, columns: Sequence[str]) -> Sample:
    row, gold = draft.row, draft.row.filled(draft.gold_column)
    gold, *wrong = checked_options(row, [gold, *filter(None, _listed(row, columns))])
    return with_distractors(draft.sample, gold, wrong)


def _options(row: Row, columns: Sequence[str]) -> tuple[str, ...]:
    """A question may leave its last options empty."""
    options = _listed(row, columns)
    while options and not options[-1]:
        options.pop()
    return checked_options(row, options) if columns else ()


def _listed(row: Row, columns: Sequence[str]) -> list[str]:
    """Read one column's list, or one text from each of several columns."""
    return row.lines(columns[0]) if len(columns) == 1 else [*map(row.optional, columns)]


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
