"""Cuts texts and lists down to what a medium can hold, and says what is left out."""

from collections.abc import Sequence


def without_middle(text: str, most: int, gap: str = "") -> str:
    """The answer is at a reply's end, so that stays. `gap` goes on both sides of the notice."""
    if (excess := len(text) - most) <= 0:
        return text
    half = most // 2
    return f"{text[:half]}{gap}[{excess:,} characters left out]{gap}{text[-half:]}"


def first_lines(lines: Sequence[str], most: int, characters: int) -> list[str]:
    shown = [it[:characters] + "…" * (len(it) > characters) for it in lines[:most]]
    return shown + [f"and {len(lines) - most:,} more"] * (len(lines) > most)
