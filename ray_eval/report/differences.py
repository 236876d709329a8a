"""Comparisons and a gate's verdict: for a terminal, as Markdown and as JUnit XML."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ray_eval.analysis.gating import doubt_of, drop_of
from ray_eval.core.results import Comparison, Comparisons, Gate
from ray_eval.report.tables import (
    explained_marks,
    first_lines,
    inert,
    metric_label,
    one_line,
    print_table,
)

FIGURES = ("base", "candidate", "delta", "p", "adjusted p", "gained", "lost", "detectable", "n")

_CORRECTIONS = {"holm": "Holm", "bh": "Benjamini-Hochberg"}
_COMMANDS_SHOWN = 3


def print_comparisons(found: Comparisons) -> None:
    _print_head(found)
    if others := [it for it in found.comparisons if not it.primary]:
        print("Other metrics, corrected among themselves")
        print_table(rows_of(others), right=FIGURES)
        print("\nPrimary metrics")
    _print_primary(found)


def print_gate(gate: Gate) -> None:
    _print_head(gate)
    _print_primary(gate)
    asides = [
        *(f"no answer: {it}" for it in gate.unanswered),
        *(f"does not gate: {it}" for it in other_drops(gate)),
    ]
    print("", *map(inert, [*asides, *gate.regressions, *gate.doubts, headline(gate)]), sep="\n")


def other_drops(gate: Gate) -> list[str]:
    """Return the significant drops in metrics that do not gate."""
    drops = ("regression", "tolerated")
    return [drop_of(it) for it in gate.comparisons if not it.primary and it.verdict in drops]


def headline(gate: Gate) -> str:
    verdicts = ", ".join(f"{model}: {verdict}" for model, verdict in gate.verdicts.items())
    return f"Gate: {gate.verdict}" + f" ({verdicts})" * (len(gate.verdicts) > 1)


def primary_of(found: Comparisons) -> list[Comparison]:
    return [*(it for it in found.comparisons if it.primary), *found.overall]


def rows_of(comparisons: Sequence[Comparison]) -> list[dict[str, str]]:
    return [_row(it) for it in comparisons]


def method_of(found: Comparisons) -> str:
    count = sum(it.primary and it.p_adjusted is not None for it in found.comparisons)
    return (
        f"p is two-sided, and adjusted by {_CORRECTIONS[found.correction]} over {count:,} primary "
        f'metric(s) at a level of {found.level:g}. "detectable" is the smallest drop that would '
        "be caught four times in five."
    )


def notes_of(found: Comparisons) -> list[str]:
    """Return each note once, with the cells that it is about."""
    primary = [it for it in found.comparisons if it.primary]
    about: dict[str, dict[str, None]] = defaultdict(dict)
    for it in primary:
        blind = it.verdict == "not_significant" and it.detectable_drop is None
        for note in (*it.notes, *["too few samples to be sure of detecting any drop"] * blind):
            about[note][str(it.cell)] = None
    cells = {it.cell for it in primary}
    return [
        *(
            f"{'every cell' if len(names) == len(cells) > 1 else '; '.join(names)}: {note}"
            for note, names in about.items()
        ),
        *found.notes,
        *explained_marks({mark for it in primary for mark in it.marks}),
    ]


def flip_commands(found: Comparisons) -> Iterator[str]:
    """Give commands that show the surest regressions, or else the nearest thing to one."""
    moved = [it for it in found.comparisons if it.primary and it.gained + it.lost]
    moved.sort(key=lambda it: 1 if it.p is None else it.p)
    for it in [it for it in moved if it.verdict == "regression"][:_COMMANDS_SHOWN] or moved[:1]:
        yield flip_command(found, it)


def flip_command(found: Comparisons, of: Comparison) -> str:
    def picked(address: str, model: str) -> str:
        return f"{address.removesuffix(f'@{model}')}@{model}"

    words = ["ray-eval", "samples", picked(found.candidate, of.model)]
    words += ["--against", picked(found.rescored_base or found.base, of.base_model)]
    words += ["--benchmark", of.benchmark, "--method", of.method, "--context", of.context or "none"]
    words += ["--base-method", of.base_method] * (of.base_method != of.method)
    words += ["--base-context", of.base_context or "none"] * (of.base_context != of.context)
    words += ["--subset", of.subset] * (of.subset != "all")
    first = next(it for it in found.comparisons if it.cell == of.cell)
    words += ["--metric", of.metric] * (of.metric != first.metric)
    return shlex.join([*words, "--flip", "lost" if of.lost >= of.gained else "gained"])


def _print_head(found: Comparisons) -> None:
    print(*map(inert, [*found.caveats, f"{found.candidate} against {found.base}\n"]), sep="\n")


def _print_primary(found: Comparisons) -> None:
    if primary := primary_of(found):
        print_table(rows_of(primary), right=FIGURES)
        print(f"\n{method_of(found)}")
    else:
        print("Nothing was compared.")
    commands = [f"to see the flips: {it}" for it in flip_commands(found)]
    for line in [*notes_of(found), *commands]:
        print(inert(line))


def _row(of: Comparison) -> dict[str, str]:
    def shown(figure: float | None, sign: str = "") -> str:
        return "-" if figure is None else f"{figure:{sign}z.{2 if of.unit == 'percent' else 4}f}"

    def versus(base: str, candidate: str) -> str:
        return candidate if base == candidate else f"{candidate or 'none'} vs {base or 'none'}"

    causes = {cause: part for cause, part in of.causes.items() if float(shown(part))}
    return {
        "model": versus(of.base_model, of.model),
        "benchmark": of.benchmark,
        "method": versus(of.base_method, of.method),
        "context": versus(of.base_context, of.context),
        "subset": "" if of.subset == "all" else of.subset,
        "metric": metric_label(of),
        "base": shown(of.base),
        "candidate": shown(of.candidate),
        "delta": shown(of.delta, "+"),
        "95% CI": f"[{shown(of.ci_low, '+')}, {shown(of.ci_high, '+')}]",
        "p": _chance(of.p),
        "adjusted p": _chance(of.p_adjusted),
        "verdict": of.verdict.replace("_", " "),
        "gained": f"{of.gained:,}",
        "lost": f"{of.lost:,}",
        "detectable": shown(of.detectable_drop),
        "n": f"{of.n:,}",
        "missing": f"{of.missing:,}" if of.missing else "",
        "causes": ", ".join(f"{cause} {shown(part, '+')}" for cause, part in causes.items()),
    }


def _chance(p: float | None) -> str:
    return "-" if p is None else f"{p:.2g}"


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
    escaped = _ACTIVE.sub(r"\\\g<0>", one_line(text))
    # A backslash does not stop GitHub from notifying @someone, and an empty comment does.
    return _SUMMONS.sub(r"\1<!---->", escaped)


def junit_of(gate: Gate) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=f"{gate.candidate} against {gate.base}")
    primary, doubts = primary_of(gate), dict.fromkeys(gate.doubts)
    for it, row in zip(primary, rows_of(primary), strict=True):
        name = it.label.removeprefix(f"{it.model}/")
        case = SubElement(suite, "testcase", classname=it.model, name=f"{name} {it.metric}")
        if it.verdict == "regression":
            SubElement(case, "failure", message=drop_of(it))
        elif (why := doubt_of(it, gate.policy)) in doubts:
            SubElement(case, "error", message=why)
            del doubts[why]
        lines = [*(f"{column}: {value}" for column, value in row.items() if value), *it.notes]
        SubElement(case, "system-out").text = "\n".join(lines)
    for number, why in enumerate(doubts, 1):
        case = SubElement(suite, "testcase", classname="gate", name=f"completeness {number}")
        SubElement(case, "error", message=why)
    if gate.caveats:
        SubElement(suite, "system-out").text = "\n".join(gate.caveats)
    for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        for element in (root, suite):
            element.set(total, str(len(suite.findall(f".//{tag}"))))
    indent(root)
    # XML has no way to hold control characters, or these two.
    body = re.sub("[\ufffe\uffff]", "\ufffd", inert(tostring(root, encoding="unicode")))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'
