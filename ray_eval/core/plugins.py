"""How a plug-in is loaded, and how it reaches another process.

A file travels as text, so a worker needs no copy of it. A package must be installed there, and is
checked to be the same.
"""

import ast
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, reduce
from importlib import import_module
from importlib.util import decode_source, find_spec
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, SupportsIndex

from pydantic import BaseModel, ConfigDict

from ray_eval.core.errors import InputError, explain
from ray_eval.core.keys import digest


class _Module(NamedTuple):
    name: str
    path: str
    text: str


@dataclass(frozen=True)
class PluginSource:
    # A file's path, or a module's name.
    address: str
    key: str
    # A file has these: the modules beside it that it imports, and then itself.
    modules: tuple[_Module, ...] = ()

    def load(self) -> ModuleType:
        with _naming(self.address):
            return _executed(self) if self.modules else _imported(self)

    def holds(self, kind: type) -> bool:
        return any(kind.__module__ == module.name for module in self.modules)


@dataclass(frozen=True)
class PluginRef:
    """A plug-in's class or object, as it can be named to a process that has not loaded it."""

    source: PluginSource
    attribute: str

    def load(self) -> Any:
        module = self.source.load()
        with _naming(self.source.address):
            kind: Any = reduce(getattr, self.attribute.split("."), module)
        if isinstance(kind, type):
            _REFERENCES[kind] = self
        return kind


_REFERENCES: dict[type, PluginRef] = {}


def file_source(path: str) -> PluginSource:
    with _naming(path):
        *imported, own = _modules(Path(path), set())
        key = digest([_code(module.text) for module in (*imported, own)])
    # Its own name could be that of a library, or of another plug-in.
    return PluginSource(path, key, (*imported, own._replace(name=f"ray_eval_plugin_{key}")))


def package_source(module: str) -> PluginSource:
    with _naming(module):
        return PluginSource(module, _package_key(module))


def _modules(path: Path, seen: set[str]) -> Iterator[_Module]:
    seen.add(path.stem)
    text = decode_source(path.read_bytes())
    for name in _imports(ast.parse(text, str(path))):
        if name in seen or name in sys.stdlib_module_names or name == "ray_eval":
            continue
        if (beside := path.with_name(f"{name}.py")).is_file():
            yield from _modules(beside, seen)
        elif local := _local(name, path.parent):
            raise InputError(
                f"it imports {local}, which cannot travel with it, and whose edits would go "
                "unseen. Put that code in files beside the plug-in, or make all of it a package "
                "with entry points."
            )
    yield _Module(path.stem, str(path), text)


def _local(name: str, folder: Path) -> Path | None:
    """Return a package beside the plug-in, or whatever only the current folder lets it import."""
    if (folder / name / "__init__.py").is_file():
        return folder / name
    near = [
        path for it in (folder.resolve(), Path.cwd()) for path in (it / name, it / f"{name}.py")
    ]
    # A folder with no `__init__.py` gives way to an installed package of its name.
    with suppress(ValueError):
        if spec := find_spec(name):
            places = spec.submodule_search_locations or [str(spec.origin)]
            return next((Path(it) for it in places if Path(it).resolve() in near), None)
    return next((it for it in near if it.is_file() or any(it.glob("*.py"))), None)


def _imports(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]


def _code(text: str) -> str:
    """Return the source without comments or layout, which change no result."""
    return ast.unparse(ast.parse(text))


@cache
def _executed(source: PluginSource) -> ModuleType:
    for name, path, text in source.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = path
        exec(compile(text, path, "exec"), vars(module))
    return module


def _imported(source: PluginSource) -> ModuleType:
    if _package_key(source.address) != source.key:
        raise InputError("its code differs from the driver's. Install one version on every node.")
    return import_module(source.address)


@cache
def _package_key(module: str) -> str:
    """Hash all of the module's package, as it was when this process imported it."""
    import_module(module)
    top = sys.modules[module.partition(".")[0]]
    folders = getattr(top, "__path__", [])
    files = sorted(file for folder in folders for file in Path(folder).rglob("*.py"))
    return digest([decode_source(it.read_bytes()) for it in files or [Path(str(top.__file__))]])


@contextmanager
def _naming(address: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"the plug-in {address} cannot load: {error}") from error
    except (Exception, SystemExit) as error:
        raise InputError(
            f"the plug-in {address} cannot load: {fault_in(address, error)}. "
            "Mend it, or install what it needs on every node."
        ) from error


def fault_in(address: str, error: BaseException) -> str:
    """Return the error, and the last line of the plug-in's file that led to it."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f" (line {frame.lineno})" for frame in frames if frame.filename == address]
    return explain(error).rstrip(".") + "".join(lines[-1:])


class Configurable(BaseModel):
    """Something that a job names. A subclass's fields are the options that the job may set."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: ClassVar[str]
    summary: ClassVar[str] = ""

    @property
    def plugin(self) -> PluginRef | None:
        """Where its class is from, or None if it is built in."""
        return _REFERENCES.get(type(self))

    def to_dict(self) -> dict[str, Any]:
        """Return it as it could be written in a job."""
        return {"name": self.name, **self.model_dump(mode="json", exclude_defaults=True)}

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if reference := _REFERENCES.get(type(self)):
            return _blank, (reference,), self.__getstate__()
        return super().__reduce_ex__(protocol)


def _blank(reference: PluginRef) -> object:
    kind = reference.load()
    return kind.__new__(kind)


def plugin_failure(plugin: PluginRef, error: BaseException) -> str:
    address = plugin.source.address
    name = plugin.attribute.removesuffix(".__class__")
    return f"{name} of the plug-in {address} failed: {fault_in(address, error)}."


@contextmanager
def plugin_errors(plugin: PluginRef | None, kind: type[Exception] = InputError) -> Iterator[None]:
    """Name the plug-in, if there is one, in whatever the block raises."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if plugin is None:
            raise
        raise kind(plugin_failure(plugin, error)) from error
