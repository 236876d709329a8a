"""Comparisons and a gate's verdict in words and table rows, for any medium."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ray_eval.analysis.gating import drop_of
from ray_eval.core.comparison import Comparison, Comparisons, Gate
from ray_eval.report.tables import explained_marks, inert, print_table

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
    """The significant drops in metrics that do not gate."""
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
    """Each once, with the cells that it is about."""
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
    """For the surest regressions, or else for the cell that is nearest to a difference."""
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
        "metric": of.metric,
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
