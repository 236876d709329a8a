"""Finds the Python program in a reply, which may also hold drafts, excerpts and examples of use."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice

from ray_eval.core.generation import Reply
from ray_eval.core.rows import without_margins

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_OPENING = re.compile(r"(```+|~~~+)[ \t]*([\w+-]*)[^`\n]*\n")
_PYTHON = ("", "py", "py3", "python", "python3")
# So many fences are tried as the end of one block, since a docstring may hold some.
_CLOSINGS_TRIED = 5
_UNINDENTED = re.compile(r"^\S", re.MULTILINE)


def final_program(reply: Reply, question: str) -> str | None:
    """Return the last block that defines something that the question names, with what it needs.

    Failing that, it is the first block that defines anything, or else the first block.
    """
    text, finished = without_margins(reply.text.replace("\r\n", "\n")), reply.finish == "stop"
    # A base model goes on with the function that the prompt began, and then with anything.
    body, *rest = _UNINDENTED.split(text, maxsplit=1)
    if (finished or rest) and body.strip() and parsed(f"def f():\n{body}"):
        return body.rstrip()
    blocks = list(_blocks(text, finished))
    if not blocks:
        return text if finished and _defined(text) else None
    # Any word of the question may be a function's name, but one before a bracket more surely is.
    called, words = (set(re.findall(it, question)) for it in (r"(\w+) ?[(:]", r"\w+"))
    whole = [textwrap.dedent(block) for block in blocks]
    for names in (called, words):
        if fitting := [at for at, block in enumerate(whole) if names & _defined(block)]:
            return _completed(whole[fitting[-1]], whole[: fitting[-1]], called)
    return next((block for block in blocks if _defined(block)), blocks[0]) or None


def parsed(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _blocks(text: str, finished: bool) -> Iterator[str]:
    """Give the fenced blocks of Python. Only a finished reply may leave its last one open."""
    at = 0
    while opening := _OPENING.search(text, at):
        fence, language = opening.groups()
        # In a list, the whole block is indented as its fence is.
        before = text[text.rfind("\n", 0, opening.start()) + 1 : opening.start()]
        margin = re.compile(f"^{before}" if before.isspace() else "^", re.MULTILINE)
        fences = re.compile(f"{fence}+").finditer(text, opening.end())
        ends = [it.span() for it in islice(fences, _CLOSINGS_TRIED)]
        if not (ends or finished):
            return
        tries = [
            (without_margins(margin.sub("", text[opening.end() : start])), end)
            for start, end in ends or [(len(text), len(text))]
        ]
        block, at = next((it for it in tries if parsed(textwrap.dedent(it[0]))), tries[0])
        if language.lower() in _PYTHON:
            yield block


def _completed(program: str, earlier: Sequence[str], wanted: set[str]) -> str:
    """Put before it the statements of earlier blocks that bind what it, or the question, uses."""
    kept, module = [program], parsed(program)
    assert module
    bound = _bound(module.body)
    missing = _free(module) | (wanted & {name for it in earlier for name in _defined(it)})
    for block in filter(None, map(parsed, reversed(earlier))):
        for statement in reversed(block.body):
            if _bound([statement]) & (missing - bound):
                kept.append(ast.unparse(statement))
                bound, missing = bound | _bound([statement]), missing | _free(statement)
    return "\n\n".join(reversed(kept))


def _defined(source: str) -> set[str]:
    """Return the names of its functions and classes. Code that does not parse has none."""
    statements = module.body if (module := parsed(source)) else []
    return {statement.name for statement in statements if isinstance(statement, Definition)}


def _bound(statements: Sequence[ast.stmt]) -> set[str]:
    names = set()
    for statement in statements:
        if isinstance(statement, Definition):
            names.add(statement.name)
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            names |= {(it.asname or it.name).partition(".")[0] for it in statement.names}
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            names |= _names(statement, ast.Store)
    return names


def _free(tree: ast.AST) -> set[str]:
    """Return the names that it reads, but for its arguments and those that it assigns to."""
    arguments = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    return _names(tree, ast.Load) - _names(tree, ast.Store) - arguments


def _names(tree: ast.AST, use: type) -> set[str]:
    return {it.id for it in ast.walk(tree) if isinstance(it, ast.Name) and isinstance(it.ctx, use)}


def in_fence(text: str, language: str = "") -> str:
    """Make a Markdown block whose fence is longer than any in the text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
