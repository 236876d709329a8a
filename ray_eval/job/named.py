"""A method or a scorer as a job names it: `name`, or `{name, ...}` with its options."""

from typing import Any, TypeVar

from pydantic import BaseModel, ValidationInfo

from ray_eval.benchmarks.own.scorers.base import Scorer
from ray_eval.benchmarks.own.scorers.plugin import Plugged
from ray_eval.core.method import Method
from ray_eval.job.registry import BUILT_IN, Kind, Registry
from ray_eval.job.section import refuse_unknown

M = TypeVar("M", bound=BaseModel)


def registry_in(info: ValidationInfo) -> Registry:
    return info.context if isinstance(info.context, Registry) else Registry()


def method_of(value: Any, info: ValidationInfo) -> Method:
    kind, options = _found("method", value, info)
    for option, field in kind.model_fields.items():
        if field.annotation is Method and option in options:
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
