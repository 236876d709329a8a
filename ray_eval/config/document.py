"""A job as plain data: YAML, `KEY=VALUE` overrides and `${VAR}`."""

import os
import re
from collections.abc import Callable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from ray_eval.core import limits
from ray_eval.core.errors import InputError, unknown
from ray_eval.core.rows import mangled_command
from ray_eval.core.secrets import hide_variables, note_variable
from ray_eval.data.files import read_text

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_MERGE = "tag:yaml.org,2002:merge"


class Unquoted(str):
    """A scalar written without quotes, whose type is left to the key that it is under.

    YAML's own guesses would turn a model named `007` into 7, revision `1.10` into 1.1 and the
    learning-rate style `1e-5` into text.
    """

    def typed(self) -> Any:
        if _NUMBER.fullmatch(self):
            return int(self) if self.lstrip("+-").isdigit() else float(self)
        return _WORDS.get(self.lower(), str(self))


def _scalar(text: str) -> Unquoted | None:
    return None if Unquoted(text).typed() is None else Unquoted(text)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers = {"<": [(_MERGE, re.compile("^<<$"))]}  # noqa: RUF012

    def construct_text(self, node: yaml.ScalarNode) -> str | None:
        if node.style == '"' and (command := mangled_command(node.value)):
            raise InputError(
                f"line {node.start_mark.line + 1} has {command} in double quotes, where YAML takes "
                "it for an escape. Use single quotes."
            )
        return str(node.value) if node.style else _scalar(node.value)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuse a repeated key, where YAML would silently keep the last."""
        node = super().compose_mapping_node(anchor)
        names = set()
        for key, _ in node.value:
            if key.tag != _MERGE and str(key.value) in names:
                raise yaml.MarkedYAMLError(
                    problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                )
            names.add(str(key.value))
        return node


_Loader.add_constructor("tag:yaml.org,2002:str", _Loader.construct_text)


def read_document(
    path: Path, kind: str = "a job. It needs the keys `models` and `tasks`"
) -> dict[str, Any]:
    if len(text := read_text(path, limits.JOB_CHARACTERS + 1)) > limits.JOB_CHARACTERS:
        raise InputError(
            f"{path} has over {limits.JOB_CHARACTERS:,} characters, too many for a job file. "
            "If it is data, name it in --data."
        )
    document = _parse(text, str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path} is not {kind}.")
    return document


def absolute(address: str) -> str:
    """Return an address that a run can record, and that holds in any other folder."""
    return address if "://" in address else str(Path(address).expanduser().absolute())


def found_beside(
    address: str, folder: Path, is_there: Callable[[Path], bool] = Path.is_file
) -> str:
    """A relative path starts at the current folder, or else at that of the file that has it."""
    here, beside = Path(address).expanduser(), folder / address
    if "://" in address or not is_there(beside):
        return address
    if is_there(here) and not here.samefile(beside):
        raise InputError(
            f"{address} could be {here.absolute()} or {beside.absolute()}. Remove one, or write "
            "the whole path."
        )
    return address if is_there(here) else str(beside)


def override(document: dict[str, Any], assignment: str) -> dict[str, Any]:
    """Apply `a.b=value`. An entry of a list is picked by its index or its `name`."""
    path, equals, text = assignment.partition("=")
    if not equals or not all(keys := path.strip().split(".")):
        raise InputError(f"{assignment!r} is not an override. Write it as sampling.max_tokens=512.")
    # Only lists, mappings and quoted text need YAML, which would take `####` for a comment.
    structured = text.lstrip().startswith(("[", "{", "'", '"'))
    value = _parse(text, f"the value of {path}") if structured else _scalar(text.strip())
    changed: dict[str, Any] = _assigned(document, keys, value, path)
    return changed


def expand(value: Any) -> Any:
    """Replace each `${VAR}`. The variable's value is never read as YAML."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(name): expand(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [expand(inner) for inner in value]
    if isinstance(value, str) and _VARIABLE.search(value):
        expanded = _VARIABLE.sub(_variable, value)
        if _VARIABLE.fullmatch(value):
            note_variable(expanded, str(value))
        if expanded.startswith(("http://", "https://")):
            hide_variables(expanded, value)
        return type(value)(expanded)
    return value


def typed(value: Any) -> Any:
    """Turn unquoted text into numbers and booleans, for settings that have no schema here."""
    if isinstance(value, dict):
        return {name: typed(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [typed(inner) for inner in value]
    return value.typed() if isinstance(value, Unquoted) else value


def template_variables(value: Any) -> Any:
    """To a template, any text is true, even "no"."""
    for name, inner in value.items() if isinstance(value, dict) else ():
        if isinstance(inner, Unquoted) and inner.lower() in ("yes", "no", "on", "off"):
            raise ValueError(f"{name} is {inner}. Write true or false, or quote it if it is text.")
    return typed(value)


def _parse(text: str, source: str) -> Any:
    try:
        _check_size(yaml.compose(text, _Loader))
        return yaml.load(text, _Loader)
    except RecursionError:
        raise InputError(f"{source} has over {limits.JOB_DEPTH} levels. Flatten it.") from None
    except InputError as error:
        raise InputError(f"{source}, {error}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = (
            "Quote any value that holds ': ' or '{{', or a ${VAR} in brackets, and indent with "
            "spaces."
        )
        raise InputError(f"{source}, line {line}: {error.problem}. {hint}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not YAML: {error}") from None


def _assigned(inside: Any, keys: list[str], value: Any, path: str) -> Any:
    """Copy along the path, since a YAML alias may share the original with another model."""
    if not keys:
        return value
    if isinstance(inside, list):
        index, rest = _entry(inside, keys, path)
        return [*inside[:index], _assigned(inside[index], rest, value, path), *inside[index + 1 :]]
    if not isinstance(inside := inside or {}, dict):
        raise InputError(f"{path}: {inside!r} has no key {keys[0]!r}. Assign the whole value.")
    return {**inside, keys[0]: _assigned(inside.get(keys[0]), keys[1:], value, path)}


def _entry(entries: list[Any], keys: list[str], path: str) -> tuple[int, list[str]]:
    places = {str(index): index for index in range(len(entries))}
    for index, entry in enumerate(entries):
        if isinstance(entry, dict) and "name" in entry:
            places.setdefault(str(entry["name"]), index)
    # A name may hold dots itself, as in `qwen2.5`.
    for length in range(len(keys), 0, -1):
        if (name := ".".join(keys[:length])) in places:
            return places[name], keys[length:]
    raise InputError(f"{path}: {unknown('entry', keys[0], places)}")


def _variable(match: re.Match[str]) -> str:
    if not (value := os.environ.get(match[1])):
        raise InputError(
            f"the job uses {match[0]}, which is not set. Set it where the driver runs: "
            "`ray job submit` does not pass on your shell's variables."
        )
    return value


def _check_size(root: yaml.Node | None) -> None:
    """Walk the YAML before it is built: ten lines of aliases can stand for a billion values."""
    nodes, values, characters = [(root, 1)] if root else [], 0, 0
    while nodes:
        node, level = nodes.pop()
        if isinstance(node, yaml.ScalarNode):
            characters += len(node.value)
        else:
            inner = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
            nodes += [(it, level + 1) for it in inner]
        for count, limit, what in (
            (values := values + 1, limits.JOB_VALUES, "values"),
            (characters, limits.JOB_CHARACTERS, "characters"),
            (level - 1, limits.JOB_DEPTH, "levels"),
        ):
            if count > limit:
                raise InputError(
                    f"line {node.start_mark.line + 1}: with its aliases spelled out, the job has "
                    f"over {limit:,} {what}. Look for an alias that holds itself, or split the job."
                )
