"""Runs the arithmetic subset of Python by walking its syntax tree.

Nothing is compiled or evaluated by Python itself, and a program can reach only its own variables
and the functions listed here. Steps, numbers and lists are bounded, so every program ends soon.
Division is exact: `0.1 + 0.2` is `0.3`.
"""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

Value = int | Fraction | float | str | tuple["Value", ...]

_MAX_CHARACTERS = 20_000
_MAX_STEPS = 200_000
_MAX_BITS = 4096


class InvalidProgramError(Exception):
    """The program is not in the subset, fails, or exceeds a limit."""


def run_program(source: str, result: str) -> Value:
    """The value that the program leaves in the variable `result`."""
    if len(source) > _MAX_CHARACTERS:
        raise InvalidProgramError(f"it is longer than {_MAX_CHARACTERS:,} characters")
    machine = _Machine()
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
        machine.run(tree.body)
    except SyntaxError as error:
        raise InvalidProgramError(f"line {error.lineno}: {error.msg}") from None
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise InvalidProgramError(f"line {machine.line}: {type(error).__name__}") from None
    except (RecursionError, MemoryError):
        raise InvalidProgramError("it is nested too deeply") from None
    if result not in machine.variables:
        raise InvalidProgramError(f"it never sets `{result}`")
    return machine.variables[result]


def _power(base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, int) or isinstance(base, float):
        return math.pow(base, exponent)
    if abs(exponent) * (_bits(base) - 1) > _MAX_BITS:
        raise OverflowError
    return Fraction(base) ** exponent


def _small(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function whose time grows with the value of its arguments, and not their length."""

    def guarded(*arguments: Any) -> Any:
        # comb(n, k) and perm(n, k) cost about k steps; round(x, k) builds 10 ** k.
        if (len(arguments) > 1 or function is not round) and abs(arguments[-1]) > 500:
            raise OverflowError
        return function(*arguments)

    return guarded


def _bits(number: int | Fraction) -> int:
    return max(number.numerator.bit_length(), number.denominator.bit_length())


_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: (Fraction(a) if isinstance(a, int) else a) / b,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_FROM_MATH = (
    "sqrt isqrt cbrt floor ceil gcd log log2 log10 exp hypot isclose "
    "sin cos tan asin acos atan atan2 degrees radians"
)
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _FROM_MATH.split()},
    **{f.__name__: f for f in (abs, min, max, len, int, divmod, all, any)},
    **{f.__name__: _small(f) for f in (math.factorial, math.comb, math.perm, round)},
    "pow": _power,
    "float": operator.pos,
    "fabs": abs,
    "list": tuple,
    "set": lambda items: tuple(sorted(set(items))),
    "sorted": lambda items: tuple(sorted(items)),
    "range": lambda *bounds: tuple(range(*bounds)[: _MAX_STEPS + 1]),
}
# These go item by item, so that each partial result is checked.
_FOLDS: dict[str, tuple[Callable[..., Any], int]] = {
    "sum": (operator.add, 0),
    "prod": (operator.mul, 1),
    "lcm": (math.lcm, 1),
}
_CONSTANTS = {"pi": math.pi, "e": math.e}


class _Machine:
    def __init__(self) -> None:
        self.variables: dict[str, Value] = {}
        self.line = 0
        self._steps = 0

    def run(self, statements: list[ast.stmt]) -> ast.Break | ast.Continue | None:
        for statement in statements:
            self._spend(1)
            self.line = statement.lineno
            if jump := self._execute(statement):
                return jump
        return None

    def _execute(self, statement: ast.stmt) -> ast.Break | ast.Continue | None:
        match statement:
            case ast.Assign(targets, expression):
                value = self._value(expression)
                for target in targets:
                    self._assign(target, value)
            case ast.AugAssign(ast.Name() as target, op, expression):
                self._assign(target, self._value(ast.BinOp(target, op, expression)))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name() as target, "append"), [item], [])):
                self._assign(target, self._value(ast.BinOp(target, ast.Add(), ast.List([item]))))
            case ast.If(test, body, otherwise):
                return self.run(body if self._value(test) else otherwise)
            case ast.For(target, items, body, []):
                for item in self._value(items):
                    self._assign(target, item)
                    if isinstance(self.run(body), ast.Break):
                        break
            case ast.While(test, body, []):
                while self._value(test) and not isinstance(self.run(body), ast.Break):
                    pass
            case ast.Break() | ast.Continue():
                return statement
            case ast.Import([ast.alias("math", None)]) | ast.ImportFrom("math") | ast.Pass():
                pass
            case ast.Expr(ast.Call(ast.Name("print")) | ast.Constant() | ast.Name()):
                pass
            case _:
                raise self._refusal(statement)
        return None

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.variables[name] = value
            case ast.Tuple(targets) | ast.List(targets):
                for inner, item in zip(targets, value, strict=True):
                    self._assign(inner, item)
            case _:
                raise self._refusal(target)

    def _value(self, node: ast.expr) -> Any:
        return self._checked(self._evaluate(node))

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(value) | str(value)):
                return value
            case ast.Constant(float(number)):
                return Fraction(repr(number))
            case ast.Name(name) if name in self.variables:
                return self.variables[name]
            case ast.Name(name) | ast.Attribute(ast.Name("math"), name) if name in _CONSTANTS:
                return _CONSTANTS[name]
            case ast.Name(name):
                raise InvalidProgramError(f"line {self.line}: {name[:40]} is not defined")
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(self._value, items))
            case ast.Subscript(items, index):
                return self._value(items)[self._value(index)]
            case ast.UnaryOp(ast.Not(), operand):
                return not self._value(operand)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](self._value(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self._apply(_OPERATORS[type(op)], self._value(left), self._value(right))
            case ast.BoolOp(op, operands):
                for operand in operands:
                    if bool(last := self._value(operand)) == isinstance(op, ast.Or):
                        break
                return last
            case ast.Compare(left, ops, others) if all(type(op) in _COMPARISONS for op in ops):
                values = list(map(self._value, [left, *others]))
                pairs = zip(ops, values, values[1:], strict=False)
                return all(_COMPARISONS[type(op)](a, b) for op, a, b in pairs)
            case ast.IfExp(test, body, otherwise):
                return self._value(body if self._value(test) else otherwise)
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
                outer = dict(self.variables)
                found = tuple(self._value(item) for _ in self._bindings(loops))
                self.variables = outer
                return found
            case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math"), name), arguments, []):
                return self._call(name, list(map(self._value, arguments)))
        raise self._refusal(node)

    def _bindings(self, loops: list[ast.comprehension]) -> Iterator[None]:
        if not loops:
            yield
            return
        for item in self._value(loops[0].iter):
            self._assign(loops[0].target, item)
            if all(map(self._value, loops[0].ifs)):
                yield from self._bindings(loops[1:])

    def _call(self, name: str, arguments: list[Any]) -> Any:
        if name in _FOLDS:
            combine, total = _FOLDS[name]
            [items] = [arguments] if name == "lcm" else arguments
            for item in items:
                total = self._checked(self._apply(combine, total, item))
            return total
        if name not in _FUNCTIONS:
            raise InvalidProgramError(f"line {self.line}: {name[:40]}() is not allowed")
        return _FUNCTIONS[name](*arguments)

    def _apply(self, function: Callable[..., Any], left: Any, right: Any) -> Any:
        # `"a" * n`, `[0] * n` and `"%9d" % n` could fill the memory in one step.
        joins = function is operator.add and isinstance(left, tuple)
        if not joins and (isinstance(left, str | tuple) or isinstance(right, str | tuple)):
            raise TypeError
        return function(left, right)

    def _checked(self, value: Any) -> Any:
        """A list costs a step for each item wherever it is used, which bounds its size too."""
        self._spend(1)
        if isinstance(value, tuple):
            return tuple(map(self._checked, value))
        if isinstance(value, str):
            self._spend(len(value))
        elif not math.isfinite(value) if isinstance(value, float) else _bits(value) > _MAX_BITS:
            raise OverflowError
        return int(value) if isinstance(value, Fraction) and value.denominator == 1 else value

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise InvalidProgramError(f"it takes more than {_MAX_STEPS:,} steps")

    def _refusal(self, node: ast.AST) -> InvalidProgramError:
        return InvalidProgramError(f"line {self.line}: {type(node).__name__} is not allowed")
