"""What a job can name: the built-in things, its own files' plug-ins, and installed packages'."""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationInfo
from pydantic.fields import FieldInfo

from ray_eval.benchmarks import BENCHMARKS, SUITES
from ray_eval.benchmarks.own.plugin import BenchmarkPlugin
from ray_eval.benchmarks.own.scorers import SCORERS
from ray_eval.benchmarks.own.scorers.base import Scorer
from ray_eval.benchmarks.own.scorers.plugin import Plugged, ScorerPlugin
from ray_eval.config.sections import refuse_unknown
from ray_eval.core.cell import Flag
from ray_eval.core.errors import InputError, unknown
from ray_eval.core.method import Method
from ray_eval.core.plugins import PluginRef, PluginSource, file_source, package_source
from ray_eval.engines.base import ENGINES
from ray_eval.engines.plugin import EnginePlugin
from ray_eval.methods import METHODS, MethodPlugin

Kind = Literal["benchmark", "method", "scorer", "engine"]

# Brackets, slashes and commas have their meanings in a cell's label and on the command line.
NAME = re.compile(r"[^\W_][\w.-]{0,99}")
BUILT_IN: Mapping[Kind, Mapping[str, Any]] = {
    "benchmark": {**BENCHMARKS, **SUITES},
    "method": METHODS,
    "scorer": SCORERS,
    "engine": {"auto": "", **ENGINES},
}
_BASES: Mapping[Kind, type] = {
    "benchmark": BenchmarkPlugin,
    "method": MethodPlugin,
    "scorer": ScorerPlugin,
    "engine": EnginePlugin,
}


@dataclass(frozen=True)
class Registry:
    # Of the file that is being read.
    folder: Path = Path()
    plugins: Mapping[tuple[Kind, str], PluginRef] = field(default_factory=dict)

    def plugin(self, kind: Kind, name: str) -> PluginRef | None:
        """None for a built-in name. Raises ValueError for one that nothing has."""
        if (kind, name) in self.plugins:
            return self.plugins[kind, name]
        if name in BUILT_IN[kind]:
            return None
        if name in installed(kind):
            return _from_package(kind, name)
        own = (known for of, known in self.plugins if of == kind)
        raise ValueError(unknown(kind, name, [*BUILT_IN[kind], *own, *installed(kind)]))


def registry_of(files: Iterable[str], folder: Path) -> Registry:
    plugins: dict[tuple[Kind, str], PluginRef] = {}
    for file in files:
        if not (found := list(_defined(file_source(file)))):
            raise InputError(
                f"the plug-in {file} defines nothing. Give it a subclass of "
                f"{', '.join(base.__name__ for base in _BASES.values())}, with a `name`."
            )
        for kind, name, reference in found:
            other = plugins.setdefault((kind, name), reference)
            if name in BUILT_IN[kind] or other.load() is not reference.load():
                holder = "ray_eval" if other == reference else other.origin.address
                raise InputError(
                    f"the plug-in {file} has a {kind} named {name!r}, and so has {holder}. "
                    "Rename it."
                )
    return Registry(folder, plugins)


@cache
def installed(kind: Kind) -> Mapping[str, list[EntryPoint]]:
    """None is loaded until it is named, so that a broken one harms no other job."""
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
            f"the plug-in {point.value} must be a subclass of {_BASES[kind].__name__} whose `name` "
            f"is {name!r}, as its entry point's is. Mend the package."
        )
    return _checked(kind, reference)


def _defined(origin: PluginSource) -> Iterator[tuple[Kind, str, PluginRef]]:
    for attribute, value in list(vars(origin.load()).items()):
        for kind in get_args(Kind):
            # One with no name of its own is a base for others.
            if _is_plugin(value, kind) and origin.holds(value) and _is_named(value):
                reference = _checked(kind, PluginRef(origin, attribute))
                yield kind, value.name, reference


def _is_named(plugin: type) -> bool:
    return "name" in vars(plugin) or "name" in _fields(plugin)


def _fields(plugin: type) -> Mapping[str, FieldInfo]:
    return getattr(plugin, "model_fields", {})


def _is_plugin(value: object, kind: Kind) -> bool:
    return isinstance(value, type) and issubclass(value, _BASES[kind])


def _checked(kind: Kind, reference: PluginRef) -> PluginRef:
    if fault := _fault(kind, reference.load()):
        raise InputError(
            f"{reference.attribute} of the plug-in {reference.origin.address} {fault}."
        )
    return reference


def _fault(kind: Kind, plugin: Any) -> str:
    for option, declared in _fields(plugin).items():
        if option in ("name", "metrics", "definition", "answer_format"):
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
    return _metrics_fault(getattr(plugin, "metrics", None)) if kind == "scorer" else ""


def _has_set(annotation: object) -> bool:
    is_set = (get_origin(annotation) or annotation) in (set, frozenset, Set)
    return is_set or any(map(_has_set, get_args(annotation)))


def _metrics_fault(metrics: object) -> str:
    if not (isinstance(metrics, Mapping) and metrics and {bool, float} >= {*metrics.values()}):
        return 'needs `metrics` such as {"right": bool, "overlap": float}'
    taken = ("n", *Flag)
    odd = [name for name in metrics if name in taken or not NAME.fullmatch(str(name))]
    return f"cannot have a metric named {odd[0]!r}. Rename it" if odd else ""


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
    scorer = configured(*_found("scorer", value, info))
    return scorer if isinstance(scorer, Scorer) else Plugged(plugin=scorer)


def configured(kind: type[M], options: dict[str, Any]) -> M:
    refuse_unknown(options, kind.model_fields, f"{getattr(kind, 'name', '')} option")
    return kind.model_validate(options)


def _found(kind: Kind, value: Any, info: ValidationInfo) -> tuple[Any, dict[str, Any]]:
    options = dict(value) if isinstance(value, dict) else {"name": value}
    name = str(options.pop("name", ""))
    plugin = registry_in(info).plugin(kind, name)
    return plugin.load() if plugin else BUILT_IN[kind][name], options
