"""The samples that fit in a report, the flipped and the failed first.

A question is kept with the outcomes of every cell that asks it, so that any two can be set side by
side. Each kind of flip and failure of each cell takes its turn, so that a rare one is never
crowded out by a common one.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ray_eval.analysis.pairing import Side
from ray_eval.analysis.setups import answer_kind, is_weighed
from ray_eval.core.cell import Status
from ray_eval.core.generation import Reply
from ray_eval.report.tables import without_middle

TEXT_CHARACTERS = 20_000
CALLS = 32

_LISTS = ("options", "documents", "segments")
_COLUMNS = (
    *("id", "subset", "question", "gold", "status", "prediction", "scores", "reply"),
    *("error", "verdict", "calls", "completion_tokens", *_LISTS),
)
# A loss is what readers come for, and gets this many turns to the others' one.
_LOSS_TURNS = 3
_QUESTIONS_AT_ONCE = 32
# Rows are read until the report is full, about this many bytes at a time, going by their tokens.
_BYTES_AT_ONCE = 64 * 2**20
_TOKENS = ("prompt_tokens", "completion_tokens")
_TOKENS_UNTOLD, _BYTES_A_TOKEN = 1000, 10
# The share of the room that one question may take, lest it crowd out all after it.
_LARGEST_SHARE = 0.25
# No outcome takes less, which bounds how many replies need to be read.
_LEAST_BYTES = 150


class Member(NamedTuple):
    """A cell, by its number in the report."""

    number: int
    side: Side
    # The metrics that it is compared on, the primary one first.
    metrics: Sequence[str]
    # For each sample that moves any of them, "gained", "lost" or empty text for each. Where subsets
    # are compared too, the same within its subset follows.
    flips: Mapping[str, tuple[str, ...]]


class Turn(NamedTuple):
    is_ordinary: bool
    round: float


@dataclass
class _Group:
    """Cells that ask the same questions. A text that recurs among them is held once."""

    texts: dict[str, int] = field(default_factory=dict)
    questions: list[dict[str, Any]] = field(default_factory=list)
    # Each question's turn, its bytes, and how many texts there are once it is in.
    ledger: list[tuple[Turn, int, int]] = field(default_factory=list)

    def add(self, turn: Turn, rows: Sequence[tuple[Member, dict[str, Any]]]) -> int:
        fresh = []

        def text(value: str | None) -> int | None:
            if value is None:
                return None
            if (value := _clipped(value)) not in self.texts:
                self.texts[value] = len(self.texts)
                fresh.append(value)
            return self.texts[value]

        question = {
            "id": _clipped(rows[0][1]["id"]),
            "outcomes": [_outcome(member, row, text) for member, row in rows],
        }
        self.questions.append(question)
        self.ledger.append((turn, size := len(encoded([question, fresh])), len(self.texts)))
        return size

    def keep(self, count: int) -> None:
        del self.questions[count:], self.ledger[count:]
        while len(self.texts) > (self.ledger[-1][2] if self.ledger else 0):
            self.texts.popitem()


class Excerpts:
    """It takes groups of cells one by one, and never holds much more than will fit."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._groups: list[_Group] = []
        # The first turn for which there has been no room.
        self._cutoff = Turn(is_ordinary=True, round=float("inf"))

    def add(self, members: Sequence[Member]) -> None:
        turns = [pair for pair in _turns(members) if pair[1] <= self._cutoff]
        turns = turns[: self._budget // (_LEAST_BYTES * len(members)) + 1]
        group, size = _Group(), 0
        for (_, turn), rows in zip(turns, _rows(members, [id_ for id_, _ in turns]), strict=True):
            added = group.add(turn, rows)
            if added > self._budget * _LARGEST_SHARE:
                group.keep(len(group.questions) - 1)
            elif (size := size + added) > self._budget:
                break
        self._groups.append(group)
        self.fit(self._budget)

    def fit(self, budget: int) -> None:
        ledger = sorted(
            (turn, place, number, size)
            for number, group in enumerate(self._groups)
            for place, (turn, size, _) in enumerate(group.ledger)
        )
        kept: Counter[int] = Counter()
        for turn, _, number, size in ledger:
            if (budget := budget - size) < 0:
                self._cutoff = turn
                break
            kept[number] += 1
        for number, group in enumerate(self._groups):
            group.keep(kept[number])

    def to_list(self) -> list[dict[str, Any]]:
        return [{"texts": list(it.texts), "questions": it.questions} for it in self._groups]


def _turns(members: Sequence[Member]) -> list[tuple[str, Turn]]:
    """Give each question's id, in the order in which they are kept."""
    turns: dict[str, Turn] = {}
    for _, side, _, flips in members:
        seen: Counter[tuple[str, ...]] = Counter()
        columns = (side.table[name].to_pylist() for name in ("id", "subset", "status"))
        for id_, subset, status in zip(*columns, strict=True):
            flip = (flips[id_][0] or "in another metric") if id_ in flips else ""
            seen[kind := (subset, status, flip)] += 1
            is_ordinary = status == Status.OK and not flip
            turn = Turn(is_ordinary, seen[kind] / (_LOSS_TURNS if flip == "lost" else 1))
            turns[id_] = min(turn, turns.get(id_, turn))
    return sorted(turns.items(), key=lambda pair: pair[1])


def _rows(
    members: Sequence[Member], ids: Sequence[str]
) -> Iterator[list[tuple[Member, dict[str, Any]]]]:
    """Map each id to its row in every cell that has one."""
    tokens = (member.side.table[it] for member in members for it in _TOKENS)
    size = _BYTES_A_TOKEN * sum(pc.mean(it).as_py() or _TOKENS_UNTOLD for it in tokens)
    step = max(int(_BYTES_AT_ONCE / size), _QUESTIONS_AT_ONCE)
    for first in range(0, len(ids), step):
        some = pa.array(ids[first : first + step])
        tables = [
            side.run.take(side.cell, _COLUMNS, pc.index_in(some, side.table["id"]))
            for _, side, _, _ in members
        ]
        for start in range(0, len(some), _QUESTIONS_AT_ONCE):
            batches = [table.slice(start, _QUESTIONS_AT_ONCE).to_pylist() for table in tables]
            for rows in zip(*batches, strict=True):
                yield [it for it in zip(members, rows, strict=True) if it[1]["id"] is not None]


def _outcome(member: Member, row: dict[str, Any], text: Any) -> dict[str, Any]:
    calls = row["calls"] or []
    manifest, cell = member.side.run.manifest, member.side.cell
    weighed = is_weighed(manifest, cell)
    # Per-label counts say nothing that the labels do not.
    scores = ", ".join(f"{name} {it:.3g}" for name, it in row["scores"] if " " not in name)
    texts = {name: row[name] for name in ("subset", "question", "gold", "prediction", "reply")}
    texts |= {name: row[name] or None for name in ("error", "verdict")} | {"scores": scores}
    if weighed:
        # Nothing was said: what is stored as the reply is the answer again, or a choice's tokens.
        texts["reply"] = None
    elif (
        answer_kind(manifest, cell) in ("judge", "lm_eval")
        and (row["prediction"] or "").strip() == (row["reply"] or "").strip()
    ):
        texts["prediction"] = None
    outcome = {
        "cell": member.number,
        "status": row["status"],
        "flips": member.flips.get(row["id"]),
        "tokens": row["completion_tokens"],
        **{name: text(value) for name, value in texts.items()},
        **{name: [*map(text, row[name] or ())] or None for name in _LISTS},
        "calls": [_call(it, text, weighed) for it in _ends(calls)],
        "callsLeftOut": max(len(calls) - CALLS, 0) or None,
    }
    return {name: value for name, value in outcome.items() if value is not None}


def _call(call: dict[str, Any], text: Any, weighed: bool) -> list[Any]:
    """List a call's roles and messages in turn, its reasoning, its reply and how that ended."""
    prompt = [text(part) for it in call["prompt"] for part in (it["role"], it["content"])]
    reply = call["reply"]
    said = _likelihood(reply["text"]) if weighed and reply["finish"] == "stop" else reply["text"]
    return [prompt, text(reply["reasoning"] or None), text(said), text(reply["finish"])]


def _likelihood(stored: str) -> str:
    # A total of 0 would read as a certainty.
    if not (tokens := Reply(stored, "stop").tokens()):
        return "none, since the choice has no tokens"
    return f"{sum(it.logprob for it in tokens):.4f}"


def _ends(calls: list[Any]) -> list[Any]:
    return calls if len(calls) <= CALLS else [*calls[: CALLS - 1], calls[-1]]


def _clipped(text: str) -> str:
    return without_middle(text, TEXT_CHARACTERS, gap="\n")


def encoded(value: object) -> bytes:
    """Write JSON in which no text can end the HTML element around it."""
    text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", "\\u003c").encode(errors="replace")
