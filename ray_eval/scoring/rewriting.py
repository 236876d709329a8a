"""Tables of patterns and their replacements, applied in order."""

import re

Rewrites = list[tuple[re.Pattern[str], str]]


def rewrites(*rules: tuple[str, str]) -> Rewrites:
    return [(re.compile(pattern), replacement) for pattern, replacement in rules]


def rewritten(text: str, table: Rewrites) -> str:
    for pattern, replacement in table:
        text = pattern.sub(replacement, text)
    return text
