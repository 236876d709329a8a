"""What a template does with each column and field, which are named by paths: `outer.inner`."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from jinja2 import nodes

from ray_eval.core.rows import slug

OBJECT_METHODS = ("get", "items", "keys", "values")
# These show nothing of what they are given.
_COUNTING = ("count", "length")
# These suit text as well as a list or an object.
_MEASURING = (*_COUNTING, "tojson")
# These make no sense of text.
_OF_ITEMS = (
    *("batch", "dictsort", "first", "groupby", "items", "join", "last", "list", "map", "max"),
    *("min", "reject", "rejectattr", "select", "selectattr", "slice", "sort", "sum", "unique"),
)


@dataclass(frozen=True)
class Usage:
    named: frozenset[str]
    # Some prompt may show these.
    shown: frozenset[str]
    # Every prompt has these as they stand.
    quoted: frozenset[str]
    # Each of these must be a list or an object.
    containers: frozenset[str]
    # These are counted, searched or given as JSON, and never shown as text.
    measured: frozenset[str]


def usage_of(tree: nodes.Template) -> Usage:
    """The tree is of no further use."""
    _blank_loop_variables(tree)
    outputs = (node for node in tree.body if isinstance(node, nodes.Output))
    containers = _paths(_sources(*_taken_apart(tree)))
    aliased = (it.node for it in tree.find_all(nodes.Assign) if _path(it.target) in containers)
    return Usage(
        named=_paths(_reached(tree)),
        shown=_paths(_reached(tree, hidden_by=_COUNTING)),
        quoted=_paths(node for output in outputs for node in output.nodes),
        containers=containers | _paths(_sources(*aliased)),
        measured=_paths(_sources(*_measured(tree))) - _paths(_reached(tree, hidden_by=_MEASURING)),
    )


def _blank_loop_variables(tree: nodes.Template) -> None:
    """Or else one would be taken for the column of its name."""
    for loop in tree.find_all(nodes.For):
        targets = [loop.target, *loop.target.iter_child_nodes()]
        own = {it.name for it in targets if isinstance(it, nodes.Name)}
        for part in loop.iter_child_nodes(exclude=("iter", "else_")):
            for node in (part, *part.find_all(nodes.Name)):
                if isinstance(node, nodes.Name) and node.name in own:
                    node.name = ""


def _taken_apart(node: nodes.Node) -> Iterator[nodes.Node | None]:
    children = list(node.iter_child_nodes())
    match node:
        case nodes.For():
            yield node.iter
        case nodes.Filter(name=name) if name in _OF_ITEMS:
            yield node.node
        case nodes.Call(node=nodes.Getattr(node=owner, attr=name)) if name not in OBJECT_METHODS:
            children[0] = owner
        case nodes.Getattr():
            yield node.node
        case nodes.Getitem(arg=index) if not isinstance(index, nodes.Slice):
            yield node.node
    for child in children:
        yield from _taken_apart(child)


def _measured(tree: nodes.Template) -> Iterator[nodes.Node | None]:
    yield from (it.node for it in tree.find_all(nodes.Filter) if it.name in _MEASURING)
    yield from (it.expr for it in tree.find_all(nodes.Operand) if it.op in ("in", "notin"))


def _reached(node: nodes.Node, hidden_by: Collection[str] = ()) -> Iterator[nodes.Node]:
    """The longest expressions that are paths. With `hidden_by`, not those that are only tested."""
    children = list(node.iter_child_nodes(exclude=("test",) if hidden_by else ()))
    match node:
        case _ if _path(node):
            yield node
            return
        case nodes.Filter(name=name) if name in hidden_by:
            return
        case nodes.Call(node=nodes.Getattr(attr="keys")) if hidden_by:
            return
        case nodes.Call(node=nodes.Getattr(node=owner)):
            # In `options.items()`, `items` is no field.
            children[0] = owner
    for child in children:
        yield from _reached(child, hidden_by)


def _sources(*found: nodes.Node | None) -> Iterator[nodes.Node | None]:
    """If `steps[:2]` or `steps or []` is a list, then so is `steps`."""
    for node in found:
        match node:
            case nodes.Filter(name="d" | "default" | "reverse") | nodes.Getitem(arg=nodes.Slice()):
                yield from _sources(node.node)
            case nodes.Or() | nodes.Add():
                yield from _sources(node.left, node.right)
            case nodes.CondExpr():
                yield from _sources(node.expr1, node.expr2)
            case _:
                yield node


def _paths(found: Iterable[nodes.Node | None]) -> frozenset[str]:
    return frozenset(filter(None, map(_path, found)))


def _path(node: nodes.Node | None) -> str:
    """Empty for any other kind of expression."""
    match node:
        case nodes.Name(name=name):
            return slug(name)
        case (
            nodes.Getattr(node=outer, attr=field)
            | nodes.Getitem(node=outer, arg=nodes.Const(value=str(field)))
        ) if path := _path(outer):
            return f"{path}.{slug(field)}"
    return ""
