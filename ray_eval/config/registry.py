"""What a job can name: the built-in things, its own files' plug-ins, and installed packages'."""

import inspect
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError, ValidationInfo
from pydantic.fields import FieldInfo

from ray_eval.benchmarks import BENCHMARKS, SUITES
from ray_eval.config.document import typed
from ray_eval.config.sections import first_problem, refuse_unknown
from ray_eval.core.benchmark import Benchmark, Download, Split
from ray_eval.core.cell import Flag
from ray_eval.core.errors import InputError, unknown
from ray_eval.core.method import Method
from ray_eval.core.plugins import (
    Configurable,
    PluginRef,
    PluginSource,
    file_source,
    package_source,
    plugin_errors,
)
from ray_eval.core.sample import Sample
from ray_eval.core.scorer import Metric, Scorer
from ray_eval.engines.base import ENGINES
from ray_eval.engines.plugin import EnginePlugin
from ray_eval.methods import METHODS, MethodPlugin
from ray_eval.scorers import SCORERS, PluginScorer, ScorerPlugin
from ray_eval.scorers.rubric import Rubric
from ray_eval.scorers.structured import Json

Kind = Literal["benchmark", "method", "scorer", "engine"]

# Brackets, slashes and commas have their meanings in a cell's label and on the command line.
NAME = re.compile(r"[^\W_][\w.-]{0,99}")
BUILT_IN: Mapping[Kind, Mapping[str, Any]] = {
    "benchmark": {**BENCHMARKS, **SUITES},
    "method": METHODS,
    "scorer": SCORERS,
    "engine": {"auto": "", **ENGINES},
}


# Users' own definitions may take any other built-in name, so that adding one breaks no job.
RESERVED: Mapping[Kind, Set[str]] = {
    **{kind: known.keys() for kind, known in BUILT_IN.items()},
    "benchmark": BUILT_IN["benchmark"].keys() - {"standard", *SUITES["standard"]},
    "scorer": SCORERS.keys() - {"code", "json"},
}


class BenchmarkPlugin(Configurable):
    """Set `name` and `definition`, and define `rows`. Fields are the options that a job may set."""

    # The keys of a benchmark with no code, but for `name` and `path`.
    definition: ClassVar[Mapping[str, Any]]

    @abstractmethod
    def rows(self) -> Iterable[Mapping[str, Any]]:
        """Give the rows that a data file would hold."""


_BASES: Mapping[Kind, tuple[type, ...]] = {
    "benchmark": (BenchmarkPlugin,),
    "method": (MethodPlugin,),
    "scorer": (ScorerPlugin, Scorer),
    "engine": (EnginePlugin,),
}


@dataclass(frozen=True)
class Registry:
    # The folder of the file that is being read.
    folder: Path = Path()
    plugins: Mapping[tuple[Kind, str], PluginRef] = field(default_factory=dict)

    def plugin(self, kind: Kind, name: str) -> PluginRef | None:
        """Return None for a built-in name, and raise ValueError for one that nothing has."""
        if (kind, name) in self.plugins:
            return self.plugins[kind, name]
        if name in self.own(kind):
            return _from_package(kind, name)
        if name in BUILT_IN[kind]:
            return None
        raise ValueError(unknown(kind, name, {*BUILT_IN[kind], *self.own(kind)}))

    def own(self, kind: Kind) -> Set[str]:
        """Return the names that stand for plug-ins."""
        in_files = {name for of, name in self.plugins if of == kind}
        return in_files | (installed(kind).keys() - RESERVED[kind])


def registry_of(files: Iterable[str], folder: Path) -> Registry:
    plugins: dict[tuple[Kind, str], PluginRef] = {}
    for file in files:
        if not (found := list(_defined(file_source(file)))):
            raise InputError(
                f"the plug-in {file} defines nothing. Give it a subclass of "
                f"{', '.join(it[0].__name__ for it in _BASES.values())}, with a `name`."
            )
        for kind, name, reference in found:
            other = plugins.setdefault((kind, name), reference)
            if name in RESERVED[kind] or other.load() is not reference.load():
                holder = "ray_eval" if other == reference else other.source.address
                raise InputError(
                    f"the plug-in {file} has a {kind} named {name!r}, and so has {holder}. "
                    "Rename it."
                )
    return Registry(folder, plugins)


@cache
def installed(kind: Kind) -> Mapping[str, list[EntryPoint]]:
    """Return the installed plug-ins. None is loaded yet, so a broken one harms no other job."""
    points = entry_points(group=f"ray_eval.{kind}s")
    return {name: list(points.select(name=name)) for name in sorted(points.names)}


def _from_package(kind: Kind, name: str) -> PluginRef:
    point, *others = installed(kind)[name]
    if others:
        raise InputError(
            f"{point.value} and {others[0].value} are both the {kind} {name!r}. Uninstall one."
        )
    reference = PluginRef(package_source(point.module), point.attr or "")
    found = reference.load() if point.attr else None
    if not (_is_plugin(found, kind) and getattr(found, "name", None) == name):
        raise InputError(
            f"the plug-in {point.value} must be a subclass of {_BASES[kind][0].__name__} whose "
            f"`name` is {name!r}, as its entry point's is. Mend the package."
        )
    return _checked(kind, reference)


def _defined(source: PluginSource) -> Iterator[tuple[Kind, str, PluginRef]]:
    for attribute, value in list(vars(source.load()).items()):
        for kind in (it for it in get_args(Kind) if _is_plugin(value, it)):
            # A class with no name of its own is a base for others.
            is_named = "name" in vars(value) or "name" in _fields(value)
            if is_named and (isinstance(value, Benchmark) or source.holds(value)):
                reference = _checked(kind, PluginRef(source, attribute))
                yield kind, value.name, reference


def _fields(plugin: type) -> Mapping[str, FieldInfo]:
    return getattr(plugin, "model_fields", {})


def _is_plugin(value: object, kind: Kind) -> bool:
    if isinstance(value, Benchmark):
        return kind == "benchmark"
    return isinstance(value, type) and issubclass(value, _BASES[kind])


def _checked(kind: Kind, reference: PluginRef) -> PluginRef:
    if fault := _fault(kind, reference.load()):
        raise InputError(
            f"{reference.attribute} of the plug-in {reference.source.address} {fault}."
        )
    return reference


def _fault(kind: Kind, plugin: Any) -> str:
    if isinstance(plugin, Benchmark):
        return _benchmark_fault(plugin)
    for option, declared in _fields(plugin).items():
        if option in ("name", "metrics", "definition", "answer_format", "columns"):
            return f"must set `{option}` with no type, which would make it an option"
        if _has_set(declared.annotation):
            return f"has a set in `{option}`, whose order would change its key. Use a tuple"
    if kind != "engine" and plugin.__init__ is not BaseModel.__init__:
        return "cannot have an `__init__`. Use fields, and a `cached_property` for what is derived"
    if not (isinstance(plugin.name, str) and NAME.fullmatch(plugin.name)):
        return "needs a `name` of letters, digits, _, . and -"
    if inspect.isabstract(plugin):
        return f"must define `{min(plugin.__abstractmethods__)}`"
    awaited = {"method": "__call__", "engine": "generate"}.get(kind)
    if awaited and not inspect.iscoroutinefunction(getattr(plugin, awaited)):
        return f"must define `{awaited}` with `async def`"
    if kind == "benchmark" and not isinstance(getattr(plugin, "definition", None), Mapping):
        return "needs a `definition` with `prompt`, `gold` and `scorer`"
    return _metrics_fault(plugin) if kind == "scorer" else ""


def _has_set(annotation: object) -> bool:
    is_set = (get_origin(annotation) or annotation) in (set, frozenset, Set)
    return is_set or any(map(_has_set, get_args(annotation)))


def _benchmark_fault(benchmark: Benchmark) -> str:
    if not (isinstance(benchmark.name, str) and NAME.fullmatch(benchmark.name)):
        return "needs a `name` of letters, digits, _, . and -"
    splits = benchmark.splits.values() if isinstance(benchmark.splits, Mapping) else ()
    if not (splits and all(map(_is_split, splits))):
        return (
            'needs `splits` such as {"test": Split(Path("test.jsonl"))}, or with a list of '
            "Download(path, url, sha256) in place of the path"
        )
    return "" if isinstance(benchmark.scorer, Scorer) else "needs a `scorer` such as Number()"


def _is_split(split: object) -> bool:
    source = split.source if isinstance(split, Split) else None
    if isinstance(source, list | tuple) and source:
        return all(isinstance(it, Download) and it.url and it.sha256 for it in source)
    return isinstance(source, Path)


def _metrics_fault(scorer: Any) -> str:
    metrics = getattr(scorer, "metrics", None)
    if issubclass(scorer, Rubric) and metrics is Rubric.metrics:
        return ""
    if issubclass(scorer, ScorerPlugin):
        if not (isinstance(metrics, Mapping) and metrics and {bool, float} >= {*metrics.values()}):
            return 'needs `metrics` such as {"right": bool, "overlap": float}'
        metrics = [*map(Metric, metrics)]
    metrics = metrics if isinstance(metrics, list | tuple) else ()
    if not (
        metrics and all(isinstance(it, Metric) and isinstance(it.formula, str) for it in metrics)
    ):
        return 'needs `metrics` such as [Metric("right"), Metric("wer", "errors / words")]'
    if odd := [
        it
        for it in metrics
        if it.name in ("n", *Flag) or not NAME.fullmatch(str(it.name).replace("@", ""))
    ]:
        return f"cannot have a metric named {odd[0].name!r}. Rename it"
    if len({it.name for it in metrics}) < len(metrics) or any(it.primary for it in metrics[1:]):
        return "must give each metric a name of its own, and list the primary one first"
    for metric in metrics:
        if fault := metric.fault:
            return f"has the metric {metric.name!r}, whose {fault}"
    judged = [it for it in metrics if it.judged]
    if judged[1:] or (judged and scorer.judge_prompt is Scorer.judge_prompt):
        return "may have one judged metric, and must then define `judge_prompt`"
    return ""


def plugin_benchmark(reference: PluginRef) -> Benchmark:
    """Return a plug-in's `Benchmark` in a form that a process without the plug-in can unpickle."""
    benchmark: Benchmark = reference.load()
    if not type(benchmark.scorer).__module__.startswith("ray_eval."):
        _checked("scorer", replace(reference, attribute=f"{reference.attribute}.scorer.__class__"))
    return replace(benchmark, load=partial(_load_samples, reference), plugin=reference)


def _load_samples(reference: PluginRef, path: Path, subset: str) -> list[Sample]:
    benchmark, adapter, samples = reference.load(), TypeAdapter(Sample), []
    with plugin_errors(reference):
        for given in benchmark.load(path, subset):
            try:
                # This also turns lists into the tuples that keys and dictionaries need.
                samples.append(sample := adapter.validate_python(asdict(given)))
            except ValidationError as error:
                raise ValueError(f"in the sample {given.id!r}, {first_problem(error)}") from None
            if sample.subset == "all":
                raise ValueError("the subset `all` is the name of their total. Rename it")
            try:
                benchmark.scorer.format_gold(sample)
            except Exception as error:
                raise ValueError(
                    f"the gold {sample.gold!r} is not in the form that its scorer takes"
                ) from error
    return samples


M = TypeVar("M", bound=BaseModel)


def registry_in(info: ValidationInfo) -> Registry:
    return info.context if isinstance(info.context, Registry) else Registry()


def method_of(value: Any, info: ValidationInfo) -> Method:
    kind, options = _found("method", value, info)
    for option, declared in kind.model_fields.items():
        if declared.annotation is Method and option in options:
            options[option] = method_of(options[option], info)
    method: Method = configured(kind, options)
    if inner := next((it for it in method.parts[1:] if it.ranks or it.passes_at), None):
        raise ValueError(f"{inner.label} cannot be part of another method. List it by itself.")
    return method


def scorer_of(value: Any, info: ValidationInfo) -> Scorer:
    kind, options = _found("scorer", value, info)
    if issubclass(kind, Json):
        options = typed(options)
    scorer = configured(kind, options)
    return scorer if isinstance(scorer, Scorer) else PluginScorer(inner=scorer)


def configured(kind: type[M], options: dict[str, Any]) -> M:
    refuse_unknown(options, kind.model_fields, f"{getattr(kind, 'name', '')} option")
    return kind.model_validate(options)


def _found(kind: Kind, value: Any, info: ValidationInfo) -> tuple[Any, dict[str, Any]]:
    options = dict(value) if isinstance(value, dict) else {"name": value}
    name = str(options.pop("name", ""))
    plugin = registry_in(info).plugin(kind, name)
    return plugin.load() if plugin else BUILT_IN[kind][name], options
