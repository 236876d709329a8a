"""What the sections of a job file share: known keys, and short forms."""

import re
from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from ray_eval.core.errors import InputError, unknown

T = TypeVar("T")


def among(kind: str, known: Sequence[str] | Mapping[str, object]) -> BeforeValidator:
    def check(name: Any) -> str:
        if str(name) not in known:
            raise ValueError(unknown(kind, str(name), known))
        return str(name)

    return BeforeValidator(check)


def short_for(key: str, kinds: type | UnionType = str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, kinds) else value)


def refuse_unknown(keys: Any, known: Mapping[str, object], kind: str = "key") -> None:
    for key in keys if isinstance(keys, dict) else ():
        if key not in known:
            raise ValueError(unknown(kind, key, known))


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


_SPAN = r"(\d+(?:\.\d+)?) *([smhd]) *"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def _seconds(given: Any) -> Any:
    if not isinstance(given, str) or re.fullmatch(r"[\d.]+", given):
        return given
    if not re.fullmatch(f"(?:{_SPAN})+", given):
        raise ValueError(f"{given!r} is no length of time. Write seconds, or 90s, 20m or 1h30m.")
    return sum(float(count) * _SECONDS[unit] for count, unit in re.findall(_SPAN, given))


Duration = Annotated[
    float,
    Field(gt=0),
    BeforeValidator(_seconds),
    WithJsonSchema({"type": ["number", "string"], "description": "Seconds, or such as 1h30m"}),
]
Text = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(gt=0)]
OneOrMore = Annotated[tuple[T, ...], BeforeValidator(listed)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        refuse_unknown(given, cls.model_fields)
        if not isinstance(given, dict):
            raise ValueError(f"expected keys such as {next(iter(cls.model_fields))!r}.")
        # A key with nothing after it is as good as absent.
        return {key: value for key, value in given.items() if value is not None}


S = TypeVar("S", bound=Section)


def checked(section: type[S], given: object, where: str, context: object = None) -> S:
    try:
        return section.model_validate(given, context=context)
    except ValidationError as error:
        raise InputError(f"{where}: {_first_problem(error)}") from None


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"{place} is missing. Add it."
    if problem["type"] == "value_error":
        message = str(problem["ctx"]["error"])
    else:
        message = f"{problem['msg'].replace('Input should', 'should')}, not {problem['input']!r}."
    return f"{place}: {message}" if place else message
