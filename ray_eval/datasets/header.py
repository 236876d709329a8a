"""The names of columns, as people type them."""

import re
import unicodedata
from collections.abc import Iterable

from ray_eval.core.errors import InputError

# How far down a header is looked for, below titles and blank lines.
HEADER_LINES = 20


def column_name(name: str) -> str:
    """As a row holds it."""
    return name.strip().lower()


def slug(name: str) -> str:
    """As a job names it: `Gold answer (EN)` is `gold_answer_en`, which suits a template."""
    words = re.split(r"[\s()\[\]/:?-]+", unicodedata.normalize("NFC", name).lower())
    return "_".join(filter(None, words))


def is_header(names: Iterable[str], any_of: Iterable[str]) -> bool:
    return not {*map(slug, any_of)}.isdisjoint(map(slug, names))


def refuse_twins(names: list[str], where: str) -> None:
    if twins := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{where}: two columns are named {twins[0]!r}. Rename one.")
