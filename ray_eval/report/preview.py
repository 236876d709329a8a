"""A dry run, for a terminal or a log."""

from collections import defaultdict

from ray_eval.core.cell import CellName
from ray_eval.core.preview import CellPreview, Preview
from ray_eval.report.tables import inert, print_table

_FIGURES = ("samples", "stored", "prompt tokens", "longest", "window", "over window", "max_tokens")


def print_preview(preview: Preview) -> None:
    """The prompts come first, so that the totals are what stays on the screen."""
    askers = defaultdict(list)
    for cell in preview.cells:
        name = CellName(cell.model, cell.benchmark, cell.method, cell.context)
        askers[cell.prompt].append(str(name))
    if preview.judge_prompt:
        askers[preview.judge_prompt].append(f"judge {preview.judge}")
    for prompt, names in askers.items():
        print(inert("".join(f"=== {name}\n" for name in names) + prompt), end="\n\n")
    print_table([*map(_row, preview.cells)], right=_FIGURES)

    samples = sum(cell.samples for cell in preview.cells)
    stored = sum(cell.stored for cell in preview.cells)
    lines = [f"{samples:,} samples: {stored:,} stored, {samples - stored:,} to generate."]
    if over := sum(cell.over_window or 0 for cell in preview.cells):
        lines.append(f"{over:,} prompts do not fit their model's window, and would be too_long.")
    if preview.judge_calls:
        lines.append(
            f"The judge {preview.judge} would read at most {preview.judge_calls:,} replies."
        )
    lines.append(f"A trial write to {preview.store} was read back and deleted.")
    lines.append(
        f"It would resume {preview.resumes}." if preview.resumes else "It would begin a new run."
    )
    print("", *map(inert, [*lines, *(f"note: {note}" for note in preview.notes)]), sep="\n")


def _row(cell: CellPreview) -> dict[str, str]:
    def shown(figure: int | None, *, counted: bool = False) -> str:
        return "-" if figure is None else f"{'~' * (counted and not cell.exact)}{figure:,}"

    return {
        "model": cell.model,
        "benchmark": cell.benchmark,
        "method": cell.method,
        "context": cell.context,
        "samples": shown(cell.samples),
        "stored": shown(cell.stored),
        "prompt tokens": shown(cell.prompt_tokens, counted=True),
        "longest": shown(cell.longest_prompt, counted=True),
        "window": shown(cell.window),
        "over window": shown(cell.over_window, counted=True),
        "max_tokens": shown(cell.max_tokens),
    }
