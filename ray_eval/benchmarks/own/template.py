"""A prompt as a sandboxed Jinja template over a row's columns."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from jinja2 import (
    Environment,
    StrictUndefined,
    TemplateSyntaxError,
    Undefined,
    UndefinedError,
    meta,
    nodes,
)
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ray_eval.benchmarks.own.cells import Cells, Empty, Fields, to_json, unprintable
from ray_eval.benchmarks.own.columns import within
from ray_eval.benchmarks.own.literals import AmbiguousError
from ray_eval.benchmarks.own.usage import OBJECT_METHODS, usage_of
from ray_eval.core import limits
from ray_eval.core.errors import explain
from ray_eval.core.rows import Row, slug, without_margins

# The last is the end of a comment that began on an earlier line.
_TAG = re.compile(r"\{%.*?%\}|\{#.*?#\}|^[^{]*#\}")


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """A field named `items` or `values` is the field, and not a mapping's method."""
        if isinstance(obj, Fields) and attribute in OBJECT_METHODS and attribute not in obj.by_slug:
            return super().getattr(obj, attribute)
        find = self.getitem if isinstance(obj, Fields | Empty) else super().getattr
        return find(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(obj, Fields):
            return obj.get(argument, Empty(argument))
        # An empty object's fields are empty.
        return obj if isinstance(obj, Empty) else super().getitem(obj, argument)


def _printed(value: Any) -> Any:
    return value if isinstance(value, Undefined | str | int | float) else unprintable(value)


_JINJA = _Sandbox(
    undefined=StrictUndefined, finalize=_printed, trim_blocks=True, lstrip_blocks=True
)
_JINJA.filters["tojson"] = to_json
# Random text would differ from run to run.
del _JINJA.globals["lipsum"], _JINJA.filters["random"]
# Given only where they are called, since a column may be named `range`.
_FUNCTIONS, _JINJA.globals = _JINJA.globals, {}


class Template:
    def __init__(self, source: str) -> None:
        """Raises ValueError if it is no template, or is the same for every row."""
        try:
            tree = _JINJA.parse(text := _with_line_breaks(source))
            callees = (call.node for call in tree.find_all(nodes.Call))
            called = {node.name for node in callees if isinstance(node, nodes.Name)}
            functions = {name: _FUNCTIONS[name] for name in called & _FUNCTIONS.keys()}
            self._variables = sorted(meta.find_undeclared_variables(tree) - functions.keys())
            self._compiled = _JINJA.from_string(text, functions)
        except TemplateSyntaxError as error:
            raise ValueError(f"line {error.lineno}: {error.message} Mend the template.") from None
        if not self._variables:
            raise ValueError('it names no column. Write one as in "{{ question }}".')
        self._usage = usage = usage_of(tree)
        self.columns = [slug(name) for name in self._variables]
        # The columns that every prompt has as they stand.
        self.quoted = sorted(usage.quoted.intersection(self.columns))
        # Not the template's own variables, such as a loop's.
        named = sorted(path for path in usage.named if path.partition(".")[0] in self.columns)
        self.fields = [path for path in named if "." in path]
        self._shown = usage.shown.intersection(named)
        # Whether it is one column and nothing else.
        self.is_bare = "".join(source.split()) == f"{{{{{self._variables[0]}}}}}"

    def shows(self, column: str) -> bool:
        """Whether it may print the column, a field of it, or an object that has it."""
        return any(within(path, column) or within(column, path) for path in self._shown)

    def render(self, row: Row, options: Sequence[str]) -> str:
        cells = Cells(row, self._usage, options)
        values = {name: cells.of(slug(name)) for name in self._variables}
        try:
            text = without_margins(self._compiled.render(values))
        except (UndefinedError, AmbiguousError) as error:
            raise row.error(f"the prompt cannot be filled in: {error}.") from None
        except Exception as error:
            raise row.error(f"the prompt failed: {explain(error)}. Mend its template.") from None
        if not 0 < len(text) <= limits.ROW_CHARACTERS:
            raise row.error(f"the prompt has {len(text):,} characters. Mend the row, or remove it.")
        return text


def _with_line_breaks(source: str) -> str:
    """Jinja trims the break after any tag, but only a line of nothing but tags should vanish."""
    lines = re.split(r"\r\n?|\n", source)
    for (number, kind, text), (_, _, after) in pairwise(Environment().lex(source)):
        line = lines[number - 1]
        ends_tag = (kind, text) in (("block_end", "%}"), ("comment_end", "#}"))
        if ends_tag and after.startswith("\n") and _TAG.sub("", line).strip():
            lines[number - 1] = re.sub(r"[%#]\}$", r"+\g<0>", line)
    return "\n".join(lines)
