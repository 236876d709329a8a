"""The job file's JSON Schema: that of its sections, widened by the short forms that they take."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from ray_eval.config.custom import CustomSpec
from ray_eval.config.exports import ExportSpec, MlflowSpec, WandbSpec
from ray_eval.config.job import Job, ModelSpec
from ray_eval.config.lm_eval import LmEvalSpec
from ray_eval.config.registry import BUILT_IN, Kind
from ray_eval.config.sections import BenchmarkSpec, ContextSpec, GateSpec, ShotsSpec
from ray_eval.core.method import Method
from ray_eval.core.scorer import Scorer

Schema = dict[str, Any]

_VARIABLE = {"type": "string", "pattern": r"\$\{\w+\}"}
_NONE = {"const": "none"}
# A name such as 007 is text here, and a number to an editor.
_TEXT = {"type": ["string", "number"]}


def job_schema() -> Schema:
    schema = Job.model_json_schema(schema_generator=_Written)
    return {"$schema": _Written.schema_dialect, **schema, "title": "A ray_eval job"}


class _Written(GenerateJsonSchema):
    _open: tuple[Kind, ...] = ()

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> Schema:
        """A key with nothing after it is as good as absent."""
        default = schema.get("default")
        shown = {"default": default} if default and isinstance(default, str | int | float) else {}
        return _any_of(self.generate_inner(schema["schema"]), {"type": "null"}) | shown

    def nullable_schema(self, schema: Any) -> Schema:
        return self.generate_inner(schema["schema"])

    def str_schema(self, schema: Any) -> Schema:
        return dict(_TEXT)

    def int_schema(self, schema: Any) -> Schema:
        return _any_of(super().int_schema(schema), _VARIABLE)

    def float_schema(self, schema: Any) -> Schema:
        return _any_of(super().float_schema(schema), _VARIABLE)

    def bool_schema(self, schema: Any) -> Schema:
        return _any_of(super().bool_schema(schema), _VARIABLE)

    def tuple_schema(self, schema: Any) -> Schema:
        """Let a single value stand for a list of one."""
        listed = super().tuple_schema(schema)
        return _any_of(listed, listed["items"]) if "items" in listed else listed

    def model_schema(self, schema: Any) -> Schema:
        section = schema["cls"]
        if section in (Method, Scorer):
            return self._named("method" if section is Method else "scorer")
        keys: Schema = super().model_schema(schema) | {"additionalProperties": False}
        if issubclass(section, Method | Scorer):
            name = {"name": {"const": section.name}}
            return keys | {"properties": name | keys["properties"], "description": section.summary}
        return self._widened(section, keys)

    def _widened(self, section: type, keys: Schema) -> Schema:
        properties = keys["properties"]
        if section is ModelSpec:
            properties["engine"] = _name("engine") | {"default": "auto"}
        if section is GateSpec:
            properties["tolerance"] = _any_of(properties["tolerance"], {"type": "number"})
        if section is ExportSpec:
            return _any_of(keys, {"enum": ["mlflow", "wandb"]})
        if section in (ModelSpec, GateSpec, MlflowSpec, WandbSpec):
            return _any_of(keys, _TEXT)
        if section is ShotsSpec:
            return _any_of(keys, properties["count"])
        if section is ContextSpec:
            values = {key: _any_of(it, _NONE) for key, it in properties.items()}
            listed = {
                key: _any_of(it, {"type": "array", "items": it}) for key, it in values.items()
            }
            return _any_of(keys | {"properties": listed}, _NONE)
        if section is BenchmarkSpec:
            return self._benchmark(keys)
        return keys

    def _benchmark(self, keys: Schema) -> Schema:
        built_in = keys | {"properties": keys["properties"] | {"name": _built_in("benchmark")}}
        own = self.generate_inner(CustomSpec.__pydantic_core_schema__)
        theirs = self.generate_inner(LmEvalSpec.__pydantic_core_schema__)
        # A plug-in's options, or a file's keys, cannot be known.
        other = _other("benchmark") | {"not": {"required": ["scorer", "prompt"]}}
        return _any_of(_name("benchmark"), built_in, own, theirs, other)

    def _named(self, kind: Kind) -> Schema:
        # A method within a method is checked only for its name, or there would be no end.
        if kind in self._open:
            return _any_of(_name(kind), {"type": "object", "required": ["name"]})
        self._open = (*self._open, kind)
        known = (self.generate_inner(it.__pydantic_core_schema__) for it in BUILT_IN[kind].values())
        return _any_of(_name(kind), *known, _other(kind))


def _any_of(*schemas: Schema) -> Schema:
    parts = (it["anyOf"] if it.keys() == {"anyOf"} else [it] for it in schemas)
    return {"anyOf": [schema for part in parts for schema in part]}


def _built_in(kind: Kind) -> Schema:
    return {"enum": list(BUILT_IN[kind])}


def _name(kind: Kind) -> Schema:
    """Allow any text, for plug-ins. The built-in names are for an editor to offer."""
    return _any_of(_built_in(kind), {"type": "string"})


def _other(kind: Kind) -> Schema:
    name = {"type": "string", "not": _built_in(kind)}
    return {"type": "object", "properties": {"name": name}, "required": ["name"]}
