"""A gate's verdict as a comment on a pull request."""

import re
from collections.abc import Sequence
from itertools import accumulate

from ray_eval.core.comparison import Comparison, Gate
from ray_eval.report.differences import (
    FIGURES,
    flip_commands,
    headline,
    method_of,
    notes_of,
    other_drops,
    primary_of,
    rows_of,
)
from ray_eval.report.shortening import first_lines
from ray_eval.report.tables import inert

# GitHub refuses a comment of over 65,536 characters.
_ROWS_SHOWN = 120
_LINES_SHOWN = 20
_LINE_CHARACTERS = 400
_SECTION_CHARACTERS = 14_000
_URGENCY = ("regression", "not_comparable", "tolerated", "improvement", "not_significant")
# All that could be markup, a link, an emoji or a mention.
_ACTIVE = re.compile(r"[\\`*\[\]<>|~$&]|(?<![^\W_])_|_(?![^\W_])")
_SUMMONS = re.compile(r"([@#]|:(?=\S)|(?<=www)\.)")


def markdown_of(gate: Gate) -> str:
    ranked = sorted(primary_of(gate), key=lambda it: _URGENCY.index(it.verdict))
    shown = ranked[:_ROWS_SHOWN]
    moved = [it for it in shown if it.verdict != "not_significant"]
    still = [it for it in shown if it.verdict == "not_significant"]
    left_out = [f"{len(ranked) - len(shown):,} more comparison(s) are not shown."]
    commands = "\n".join(f"    {inert(' '.join(it.splitlines()))}" for it in flip_commands(gate))
    blocks = [
        f"## {_text(headline(gate))}",
        _list(gate.caveats),
        f"{_text(gate.candidate)} against {_text(gate.base)}",
        _list([*gate.regressions, *gate.doubts]),
        _table(moved),
        _section("Significant drops in metrics that do not gate", other_drops(gate)),
        _section("Cells in which over 5% of samples have no answer", gate.unanswered),
        f"<details><summary>{len(still):,} with no significant change</summary>\n\n"
        f"{_table(still)}\n\n</details>" * bool(still),
        f"To see the samples that flipped:\n\n{commands}" * bool(commands),
        _list([*left_out * (len(ranked) > len(shown)), *notes_of(gate)]),
        _text(method_of(gate)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(comparisons: Sequence[Comparison]) -> str:
    if not (rows := rows_of(comparisons)):
        return ""
    names = [name for name in rows[0] if any(row[name] for row in rows) and name != "p"]
    rule = ["--:" if name in FIGURES else "---" for name in names]
    lines = [names, rule, *([_text(row[name]) for name in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _section(title: str, lines: Sequence[str]) -> str:
    fitting = sum(size <= _SECTION_CHARACTERS for size in accumulate(map(len, map(_text, lines))))
    return f"{title}:\n\n{_list(lines, fitting)}" if lines else ""


def _list(lines: Sequence[str], most: int = _LINES_SHOWN) -> str:
    shown = first_lines(lines, most, _LINE_CHARACTERS)
    # At the start of an item, a number or a dash would begin a list of its own.
    texts = (re.sub(r"^(\d*)([-+.)])", r"\1\\\2", _text(it)) for it in shown)
    return "\n".join(f"- {it}" for it in texts)


def _text(text: str) -> str:
    escaped = _ACTIVE.sub(r"\\\g<0>", inert(" ".join(text.split())))
    # A backslash does not stop GitHub from notifying @someone, and an empty comment does.
    return _SUMMONS.sub(r"\1<!---->", escaped)
