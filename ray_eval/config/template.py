"""A prompt as a sandboxed Jinja template over a row's columns."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from jinja2 import Environment, TemplateSyntaxError, UndefinedError, meta, nodes

from ray_eval.config.template_values import FUNCTIONS, JINJA, AmbiguousError, Cells
from ray_eval.core import limits
from ray_eval.core.errors import explain
from ray_eval.core.row_errors import RowError
from ray_eval.core.rows import Row, slug, without_margins

# The last is the end of a comment that began on an earlier line.
_TAG = re.compile(r"\{%.*?%\}|\{#.*?#\}|^[^{]*#\}")


class Template:
    def __init__(self, source: str) -> None:
        """Raise ValueError if it is no template, or is the same for every row."""
        try:
            tree = JINJA.parse(text := _with_line_breaks(source))
            callees = (call.node for call in tree.find_all(nodes.Call))
            called = {node.name for node in callees if isinstance(node, nodes.Name)}
            functions = {name: FUNCTIONS[name] for name in called & FUNCTIONS.keys()}
            self._variables = sorted(meta.find_undeclared_variables(tree) - functions.keys())
            self._compiled = JINJA.from_string(text, functions)
        except TemplateSyntaxError as error:
            raise ValueError(f"line {error.lineno}: {error.message} Mend the template.") from None
        if not self._variables:
            raise ValueError('it names no column. Write one as in "{{ question }}".')
        _blank_loop_variables(tree)
        self.columns = [slug(name) for name in self._variables]
        # The columns that every prompt has as they stand.
        printed = (it for node in tree.body if isinstance(node, nodes.Output) for it in node.nodes)
        self.quoted = sorted({*map(_path, printed)}.intersection(self.columns))
        self._printed = {_path(it) for node in tree.find_all(nodes.Output) for it in node.nodes}
        named = sorted({it for it in _paths(tree) if it.partition(".")[0] in self.columns})
        self.fields = [path for path in named if "." in path]
        self._shown = {*_paths(tree, shown_only=True)}.intersection(named)
        # Whether it is one column and nothing else.
        self.is_bare = "".join(source.split()) == f"{{{{{self._variables[0]}}}}}"

    def shows(self, column: str) -> bool:
        """Tell whether it may print the column, a field of it, or an object that has it."""
        return any(within(path, column) or within(column, path) for path in self._shown)

    def leaks(self, gold: str) -> bool:
        return bool(gold) and (gold in self.columns or self.shows(gold))

    def render(self, row: Row, options: Sequence[str], key: str = "prompt") -> str:
        """`key` is the job's name for it. Only a prompt may not come out empty."""
        cells = Cells(row, options, self._printed)
        values = {name: cells.of(slug(name)) for name in self._variables}
        try:
            text = without_margins(self._compiled.render(values))
        except RowError:
            raise
        except (UndefinedError, AmbiguousError) as error:
            raise row.error(f"the {key} cannot be filled in: {error}.") from None
        except Exception as error:
            raise row.error(f"the {key} failed: {explain(error)}. Mend its template.") from None
        if len(text) > limits.ROW_CHARACTERS or (key == "prompt" and not text):
            raise row.error(f"the {key} has {len(text):,} characters. Mend the row, or remove it.")
        return text


def within(name: str, column: str) -> bool:
    """Tell whether the name is that column, or a field of it."""
    return f"{name}.".startswith(f"{column}.")


def _with_line_breaks(source: str) -> str:
    """Jinja trims the break after any tag, but only a line of nothing but tags should vanish."""
    lines = re.split(r"\r\n?|\n", source)
    for (number, kind, text), (_, _, after) in pairwise(Environment().lex(source)):
        line = lines[number - 1]
        ends_tag = (kind, text) in (("block_end", "%}"), ("comment_end", "#}"))
        if ends_tag and after.startswith("\n") and _TAG.sub("", line).strip():
            lines[number - 1] = re.sub(r"[%#]\}$", r"+\g<0>", line)
    return "\n".join(lines)


def _blank_loop_variables(tree: nodes.Template) -> None:
    """Erase the names of loop variables, lest one be taken for the column of that name."""
    for loop in tree.find_all(nodes.For):
        targets = [loop.target, *loop.target.iter_child_nodes()]
        own = {it.name for it in targets if isinstance(it, nodes.Name)}
        for part in loop.iter_child_nodes(exclude=("iter", "else_")):
            for node in (part, *part.find_all(nodes.Name)):
                if isinstance(node, nodes.Name) and node.name in own:
                    node.name = ""


def _paths(node: nodes.Node, *, shown_only: bool = False) -> Iterator[str]:
    """Give the columns and fields that are named, or only those that a prompt may show."""
    children = list(node.iter_child_nodes(exclude=("test",) if shown_only else ()))
    match node:
        case _ if path := _path(node):
            yield path
            return
        case (
            nodes.Filter(name="count" | "length") | nodes.Call(node=nodes.Getattr(attr="keys"))
        ) if shown_only:
            return
        case nodes.Call(node=nodes.Getattr(node=owner)):
            # In `options.items()`, `items` is no field.
            children[0] = owner
    for child in children:
        yield from _paths(child, shown_only=shown_only)


def _path(node: nodes.Node | None) -> str:
    """Return `outer.inner` for a column or its field, and empty text for any other expression."""
    match node:
        case nodes.Name(name=name):
            return slug(name)
        case (
            nodes.Getattr(node=outer, attr=field)
            | nodes.Getitem(node=outer, arg=nodes.Const(value=str(field)))
        ) if path := _path(outer):
            return f"{path}.{slug(field)}"
    return ""
