"""An entry of a task's `benchmarks`: a built-in one, a definition, its file, or a plug-in."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, PrivateAttr, ValidationInfo, model_validator

from ray_eval.benchmarks import BENCHMARKS, SUITES
from ray_eval.benchmarks.own.definition import Definition, benchmark_of
from ray_eval.benchmarks.own.plugin import BenchmarkPlugin
from ray_eval.benchmarks.own.scorers.base import Scorer
from ray_eval.benchmarks.own.scorers.plugin import Plugged
from ray_eval.benchmarks.own.template import Template
from ray_eval.config.document import expand, found_beside, read_document
from ray_eval.config.registry import BUILT_IN, NAME, Registry, configured, registry_in, scorer_of
from ray_eval.config.sections import OneOrMore, Section, Text, checked, refuse_unknown
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.plugins import Plugin, PluginRef
from ray_eval.core.results import OVERALL
from ray_eval.core.rows import slug

# Any of these makes an entry a definition.
_DEFINING = ("prompt", "gold", "scorer")


class BenchmarkSpec(Section):
    name: Text
    split: Text | None = None
    path: Text | None = None
    subsets: OneOrMore[Text] = ()
    swap_seed: int | None = None
    corpus: Text | None = None

    @property
    def benchmark(self) -> Benchmark:
        return BENCHMARKS[self.name]

    @property
    def variant(self) -> tuple[str, ...]:
        """The options that it was loaded with, as its label shows them."""
        return ()

    @property
    def source(self) -> str:
        """Equal for entries that read the same file in the same way."""
        return self.name

    @property
    def plugins(self) -> list[Plugin]:
        return []

    def to_dict(self) -> dict[str, Any]:
        """As it could be written in a job."""
        return self.model_dump(mode="json", exclude_unset=True)


def _free(name: str) -> str:
    if name in (*BUILT_IN["benchmark"], OVERALL, "default"):
        raise ValueError(f"{name!r} is taken. Give your benchmark a name of its own.")
    if not NAME.fullmatch(name):
        raise ValueError(f"{name!r} will not do. Use letters, digits, _, . and -.")
    return name


def _template(source: str) -> str:
    Template(source)
    return source


Column = Annotated[Text, AfterValidator(slug)]


class CustomSpec(BenchmarkSpec):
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
        keys = {name: getattr(self, name) for name in CustomSpec.model_fields}
        own = {name: keys[name] for name in keys.keys() - BenchmarkSpec.model_fields.keys()}
        definition = Definition(name=self.name, plugin=self._plugin, **own)
        return benchmark_of(definition, retrieves=bool(self.passages or self.corpus))

    @property
    def variant(self) -> tuple[str, ...]:
        return tuple(f"{name}={value}" for name, value in self._plugin_options.items())

    @property
    def source(self) -> str:
        return repr(self.to_dict())

    @property
    def plugins(self) -> list[Plugin]:
        scorer = self.scorer.plugin if isinstance(self.scorer, Plugged) else None
        return [plugin for plugin in (self._plugin, scorer) if plugin is not None]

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


def is_definition_file(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def benchmark_spec(value: Any, info: ValidationInfo) -> BenchmarkSpec:
    return read_spec(value, registry_in(info))


def read_spec(value: Any, registry: Registry) -> BenchmarkSpec:
    """Raises ValueError or InputError."""
    keys = {"name": value} if isinstance(value, str) else value
    if not isinstance(keys, dict) or keys.get("name") is None:
        return BenchmarkSpec.model_validate(keys)
    name = str(keys["name"])
    if is_definition_file(name):
        return _from_file(name, keys, registry)
    if any(key in keys for key in _DEFINING):
        return _with_path(CustomSpec.model_validate(keys, context=registry), registry.folder)
    if name in SUITES:
        raise ValueError(f"a suite takes no keys. Write `{name}` alone, or list its parts.")
    try:
        plugin = registry.plugin("benchmark", name)
    except ValueError as error:
        hint = " To define your own, add `prompt`, `gold` and `scorer`." * ("path" in keys)
        raise ValueError(f"{error}{hint}") from None
    return _from_plugin(plugin, keys, registry) if plugin else BenchmarkSpec.model_validate(keys)


def _from_file(name: str, keys: dict[str, Any], registry: Registry) -> CustomSpec:
    """The entry's other keys override the file's."""
    path = Path(found_beside(name, registry.folder))
    written = expand(read_document(path, "a benchmark. It needs `path`, `prompt` and so on"))
    given = {key: value for key, value in keys.items() if key != "name"}
    spec = checked(CustomSpec, {"name": path.stem, **written, **given}, str(path), registry)
    return _with_path(spec, registry.folder if "path" in given else path.parent)


def _with_path(spec: CustomSpec, folder: Path) -> CustomSpec:
    if not spec.path:
        raise ValueError(f"{spec.name} has no `path`. Name its data file.")
    return spec.model_copy(update={"path": found_beside(spec.path, folder)})


def _from_plugin(reference: PluginRef, keys: dict[str, Any], registry: Registry) -> CustomSpec:
    kind = reference.load()
    common = {key for key in BenchmarkSpec.model_fields if key not in ("split", "path")}
    refuse_unknown(keys, {**dict.fromkeys(common), **kind.model_fields}, f"{kind.name} option")
    written = {**expand(kind.definition), **{key: keys[key] for key in keys if key in common}}
    where = f"the `definition` in the plug-in {reference.origin.address}"
    spec = checked(CustomSpec, written, where, registry)
    spec._plugin = configured(kind, {key: keys[key] for key in keys if key not in common})
    return spec
