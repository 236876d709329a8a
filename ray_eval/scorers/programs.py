"""Runs a program in an arithmetic subset of Python, by walking its syntax tree.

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

_MAX_BITS = 4096
# The limit of k in factorial(k), comb(n, k) and round(x, k), whose time grows with its value.
_MAX_COUNT = 500
_TOO_LARGE = f"a number exceeds {_MAX_BITS:,} bits"


def bounded(value: Any) -> Any:
    """A whole fraction becomes an integer, so that it can count and index."""
    if isinstance(value, float) and math.isnan(value):
        raise ValueError("not a number")
    if isinstance(value, int | Fraction) and _bits(value) > _MAX_BITS:
        raise OverflowError(_TOO_LARGE)
    return int(value) if isinstance(value, Fraction) and value.denominator == 1 else value


def _bits(number: int | Fraction) -> int:
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def _power(base: Any, exponent: Any) -> Any:
    if not isinstance(exponent, int) or not isinstance(base, int | Fraction):
        return math.pow(base, exponent)
    if abs(exponent) * (_bits(base) - 1) > _MAX_BITS:
        raise OverflowError(_TOO_LARGE)
    return Fraction(base) ** exponent


def _count(k: Any) -> Any:
    if abs(k) > _MAX_COUNT:
        raise OverflowError(_TOO_LARGE)
    return k


OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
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
COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_FROM_MATH = (
    "sqrt isqrt cbrt floor ceil gcd log log2 log10 exp hypot isclose "
    "sin cos tan asin acos atan atan2 degrees radians"
)
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _FROM_MATH.split()},
    **{f.__name__: f for f in (abs, min, max, len, int, divmod, all, any, range, sorted, list)},
    "factorial": lambda k: math.factorial(_count(k)),
    "comb": lambda n, k: math.comb(n, _count(k)),
    "perm": lambda n, k: math.perm(n, _count(k)),
    "round": lambda x, k=0: round(x, _count(k)) if k else round(x),
    "pow": _power,
    "fabs": abs,
    "float": lambda x: float(x) if isinstance(x, str) else +x,
    "set": lambda items: sorted(set(items)),
    "enumerate": lambda *arguments: list(enumerate(*arguments)),
    "zip": lambda *lists: list(zip(*lists, strict=False)),
}
# These go item by item, so that each partial result is checked.
FOLDS: dict[str, tuple[Callable[..., Any], int]] = {
    "sum": (operator.add, 0),
    "prod": (operator.mul, 1),
    "lcm": (math.lcm, 1),
}
CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf}


Value = int | Fraction | float | str | tuple["Value", ...] | list["Value"] | None

_MAX_CHARACTERS = 20_000
_MAX_STEPS = 500_000


class InvalidProgramError(Exception):
    """The program is not in the subset, fails, or exceeds a limit."""


def run_program(source: str, result: str) -> Value:
    """Return the value that the program leaves in the variable `result`."""
    if len(source) > _MAX_CHARACTERS:
        raise InvalidProgramError(f"it is longer than {_MAX_CHARACTERS:,} characters")
    machine = _Machine()
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
        machine.run(tree.body)
        machine.weigh(machine.variables.get(result))
    except SyntaxError as error:
        raise InvalidProgramError(f"line {error.lineno}: {error.msg}") from None
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise InvalidProgramError(
            f"line {machine.line}: {type(error).__name__}: {str(error)[:80]}"
        ) from None
    except (RecursionError, MemoryError):
        raise InvalidProgramError("it is nested too deeply") from None
    if result not in machine.variables:
        raise InvalidProgramError(f"it never sets `{result}`")
    return machine.variables[result]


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
            case ast.AugAssign(target, op, expression):
                value, changed = self._value(ast.BinOp(target, op, expression)), self._value(target)
                # As in Python, a list changes in place, for every name that it has.
                if isinstance(changed, list):
                    changed[:] = value
                else:
                    self._assign(target, value)
            case ast.Expr(ast.Call(ast.Attribute(items, "append"), [item], [])):
                list.append(self._value(items), self._value(item))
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
            case ast.Subscript(items, index):
                self._value(items)[operator.index(self._value(index))] = value
            case ast.Tuple(targets) | ast.List(targets):
                for inner, item in zip(targets, value, strict=True):
                    self._assign(inner, item)
            case _:
                raise self._refusal(target)

    def _value(self, node: ast.expr) -> Any:
        self._spend(1)
        return bounded(self._evaluate(node))

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | str() | None as value):
                return value
            case ast.Constant(float(number)):
                return Fraction(repr(number))
            case ast.Name(name) if name in self.variables:
                return self.variables[name]
            case ast.Name(name) | ast.Attribute(ast.Name("math"), name) if name in CONSTANTS:
                return CONSTANTS[name]
            case ast.Name(name):
                raise InvalidProgramError(f"line {self.line}: {name[:40]} is not defined")
            case ast.Tuple(items):
                return tuple(map(self._value, items))
            case ast.List(items):
                return list(map(self._value, items))
            case ast.Subscript(items, ast.Slice(start, stop, step)):
                bounds = (self._value(bound) if bound else None for bound in (start, stop, step))
                return self.weigh(self._value(items)[slice(*bounds)])
            case ast.Subscript(items, index):
                return self._value(items)[self._value(index)]
            case ast.UnaryOp(ast.Not(), operand):
                return not self._value(operand)
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return OPERATORS[type(op)](self._value(operand))
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return self._apply(OPERATORS[type(op)], self._value(left), self._value(right))
            case ast.BoolOp(op, operands):
                for operand in operands:
                    if bool(last := self._value(operand)) == isinstance(op, ast.Or):
                        break
                return last
            case ast.Compare(left, ops, others) if all(type(op) in COMPARISONS for op in ops):
                values = self.weigh(list(map(self._value, [left, *others])))
                pairs = zip(ops, values, values[1:], strict=False)
                return all(COMPARISONS[type(op)](a, b) for op, a, b in pairs)
            case ast.IfExp(test, body, otherwise):
                return self._value(body if self._value(test) else otherwise)
            case ast.ListComp(item, loops) | ast.GeneratorExp(item, loops):
                self._spend(len(self.variables))
                outer = dict(self.variables)
                found = [self._value(item) for _ in self._bindings(loops)]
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
        if name != "len":
            self.weigh(arguments)
        if name in FOLDS:
            combine, total = FOLDS[name]
            [items] = [arguments] if name == "lcm" else arguments
            for item in items:
                total = bounded(self._apply(combine, total, item))
            return total
        if name not in FUNCTIONS:
            raise InvalidProgramError(f"line {self.line}: {name[:40]}() is not allowed")
        return FUNCTIONS[name](*arguments)

    def _apply(self, function: Callable[..., Any], left: Any, right: Any) -> Any:
        if isinstance(left, str) or isinstance(right, str):
            raise TypeError("text takes no arithmetic")
        # A list is paid for before it is built, since `[0] * n` could fill the memory in one step.
        for items, times in ((left, right), (right, left)):
            if isinstance(items, list | tuple):
                self._spend(len(items) * (max(times, 0) if isinstance(times, int) else 1))
        return function(left, right)

    def weigh(self, value: Any) -> Any:
        """Charge a step for each item, before Python itself goes through them."""
        if isinstance(value, list | tuple | range | str):
            self._spend(len(value))
        if isinstance(value, list | tuple):
            for item in value:
                self.weigh(item)
        return value

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise InvalidProgramError(f"it takes more than {_MAX_STEPS:,} steps")

    def _refusal(self, node: ast.AST) -> InvalidProgramError:
        shown = ast.unparse(node).partition("\n")[0][:40]
        return InvalidProgramError(f"line {self.line}: `{shown}` is not allowed")
