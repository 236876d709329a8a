"""Samples as text to read, and as JSON Lines or CSV."""

import csv
import io
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ray_eval.core.cell import CellName
from ray_eval.core.sample import labelled
from ray_eval.report.tables import inert, without_middle

Row = dict[str, Any]

_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@－＝＋＠]")
_NUMBER = re.compile(r"-\d+(?:\.\d+)?")
# Excel spills a longer cell over the next row, where its text could be taken for a formula.
_CELL_CHARACTERS = 32_000
_FIRST_COLUMNS = (
    *("model", "benchmark", "method", "context", "id", "subset", "status", "flip", "question"),
    *("options", "gold", "prediction", "base_prediction", "reply", "base_reply"),
)
_TOO_NESTED = ("calls", "finals")


def as_text(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        cell = CellName(row["model"], row["benchmark"], row["method"], row["context"])
        title = "  ".join(filter(None, [str(cell), f"id {row['id']}", row.get("flip")]))
        options = (labelled(*option) for option in enumerate(row["options"] or ()))
        segments = (f"{number}. {it}" for number, it in enumerate(row["segments"] or (), 1))
        lines = [f"── {title}", *(_field("document", it) for it in row["documents"] or ())]
        lines.append(_field("question", "\n".join([row["question"], *segments, *options])))
        lines.append(_field("gold", row["gold"]))
        for side in ["base_", ""] if "flip" in row else [""]:
            name = side.replace("_", " ")
            # These parts of lm-eval's metrics are there for the statistics.
            own = (
                it for it in row[f"{side}scores"].items() if not it[0].endswith((" sum", " count"))
            )
            scores = ", ".join(f"{key} {it:g}" for key, it in own)
            outcome = "; ".join(filter(None, [row[f"{side}status"], scores]))
            lines += [
                _field(f"{name}reply", row[f"{side}reply"]),
                _field(f"{name}answer", f"{row[f'{side}prediction'] or '-'}  ({outcome})"),
            ]
        lines += [_field(name, row[name]) for name in ("verdict", "error")]
        yield inert("\n".join(filter(None, lines))) + "\n\n"


def as_json(rows: Iterable[Row]) -> Iterator[str]:
    yield "["
    for index, row in enumerate(rows):
        yield f"{',' * bool(index)}\n{json.dumps(row)}"
    yield "\n]\n"


def as_json_lines(rows: Iterable[Row]) -> Iterator[str]:
    for row in rows:
        # Many readers take these for the end of a line, and terminals obey some.
        line = json.dumps(row, ensure_ascii=False)
        yield re.sub("[\x7f-\x9f\u2028\u2029]", lambda it: f"\\u{ord(it[0]):04x}", line) + "\n"


def as_csv(rows: Iterable[Row]) -> Iterator[str]:
    """Write CSV with a BOM, without which Excel does not take it for UTF-8."""
    names: list[str] = []
    for row in rows:
        if not names:
            ordered = dict.fromkeys([*_FIRST_COLUMNS, *row])
            names = [name for name in ordered if name in row and name not in _TOO_NESTED]
            yield f"\ufeff{','.join(names)}\r\n"
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(_cell(row[it]) for it in names)
        yield line.getvalue()


FORMATS: dict[str, Callable[[Iterable[Row]], Iterator[str]]] = {
    "text": as_text,
    "json": as_json,
    "jsonl": as_json_lines,
    "csv": as_csv,
}


def _field(name: str, text: str | None) -> str:
    return f"{name:<13}{textwrap.indent(text.strip(), ' ' * 13).lstrip()}" if text else ""


def _cell(value: object) -> object:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False) if value else ""
    if not isinstance(value, str):
        return value
    value = without_middle(value, _CELL_CHARACTERS)
    return f"'{value}" if _FORMULA.match(value) and not _NUMBER.fullmatch(value) else value
