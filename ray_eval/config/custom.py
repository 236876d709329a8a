"""The keys of a custom benchmark. `custom_rows.py` makes its samples."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, PrivateAttr, model_validator

from ray_eval.config.custom_rows import load_samples
from ray_eval.config.registry import NAME, RESERVED, BenchmarkPlugin, scorer_of
from ray_eval.config.sections import BenchmarkSpec, OneOrMore, Text
from ray_eval.config.template import Template
from ray_eval.core.benchmark import Benchmark, Split
from ray_eval.core.results import OVERALL
from ray_eval.core.rows import slug
from ray_eval.core.scorer import Scorer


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
    prompt: Annotated[Text, AfterValidator(_template)] = ""
    messages: Column = ""
    scorer: Annotated[Scorer, BeforeValidator(scorer_of)]
    gold: Column = ""
    instruction: str = ""
    id: Column = ""
    subset: Column = ""
    cluster: Column = ""
    options: OneOrMore[Column] = ()
    distractors: OneOrMore[Column] = ()
    documents: OneOrMore[Column] = ()
    passages: Column = ""
    tools: Column = ""
    confidential: bool = False
    _plugin: BenchmarkPlugin | None = PrivateAttr(None)

    @property
    def benchmark(self) -> Benchmark:
        plugin = self._plugin.plugin if self._plugin else None
        return Benchmark(
            name=self.name,
            splits={"test": Split(Path(plugin.source.address) if plugin else ())},
            load=partial(load_samples, self, self._plugin),
            scorer=self.scorer,
            # A conversation says for itself how it is to be answered.
            method="verbatim" if self.messages else "",
            confidential=self.confidential,
            id_columns=(self.id,) if self.id else (),
            prompt_columns=tuple(Template(self.prompt).quoted) if self.prompt else (),
            open_book_split="test" if self.passages or self.corpus else "",
            is_custom=True,
            plugin=plugin,
        )

    @property
    def columns(self) -> dict[str, Sequence[str]]:
        """The columns that it reads, apart from the prompt's, by the key that names them."""
        single = ("gold", "id", "subset", "cluster", "passages", "messages", "tools")
        named = {key: (column,) for key in single if (column := getattr(self, key))}
        scored = [*map(slug, self.scorer.columns)]
        several = {key: getattr(self, key) for key in ("options", "distractors", "documents")}
        return {**named, **several, "scorer": scored}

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
        template, scorer = Template(self.prompt) if self.prompt else None, self.scorer
        if not (template or self.messages):
            raise ValueError("`prompt` is missing. Add it, or name a column in `messages`.")
        if scorer.needs_gold and not (self.gold or (self.messages and not template)):
            raise ValueError("`gold` is missing. Name the column that holds the right answers.")
        if template and template.leaks(self.gold):
            raise ValueError(
                f"the prompt shows {self.gold!r}, the gold. Remove it from the prompt."
            )
        shown = (*self.documents, *self.options, *self.distractors, self.passages, self.messages)
        if self.gold and self.gold in shown:
            raise ValueError(
                f"the model would be shown {self.gold!r}, the gold. Name another column."
            )
        if scorer.marks_prompt and not (template and template.is_bare):
            raise ValueError(
                f'{scorer.name} are parts of one column, so write the prompt as "{{{{ text }}}}", '
                "and the task in `instruction`."
            )
        if self.options and not scorer.has_options:
            raise ValueError("`options` are for `scorer: choice`. Or put them into the prompt.")
        if self.distractors and (self.options or not scorer.has_options):
            raise ValueError("`distractors` are for `scorer: choice`, in place of `options`.")
        if self.distractors and template and any(map(template.shows, self.distractors)):
            raise ValueError(
                "the options are listed after the prompt. Remove `distractors` from it."
            )
        if self.tools and scorer.constraint():
            raise ValueError(
                "`tools` have schemas of their own. Remove the scorer's `json_schema`."
            )
        return self
