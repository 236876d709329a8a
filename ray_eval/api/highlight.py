"""`highlight`: COFT's marks for one query and one text, with no Ray and no store."""

import asyncio
import threading
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from ray_eval.config.document import expand
from ray_eval.config.job import HighlighterSpec
from ray_eval.config.sections import ContextSpec, checked
from ray_eval.contexts.highlight import marked, prefix, select
from ray_eval.contexts.weights import weigh
from ray_eval.core.errors import InputError, storable
from ray_eval.core.generation import Token
from ray_eval.data.load import data_address
from ray_eval.engines import start_engine
from ray_eval.plan.models import Capacity, place_model
from ray_eval.runner.highlight import resolve_highlighter
from ray_eval.store import Address

# What the dynamic threshold gives a text that is its own least and most.
_ALONE = 0.5
_loading = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class Highlighted:
    # The text, with `**` before and after each of `spans`.
    marked: str
    # These count the characters of the text as it was given.
    spans: tuple[tuple[int, int], ...]
    threshold: float
    # The weight of every entity that the text mentions, the heaviest first.
    weights: dict[str, float]


def highlight(
    query: str,
    text: str,
    *,
    granularity: str = "word",
    threshold: float | None = None,
    bounds: Mapping[str, tuple[float, float]] | None = None,
    highlighter: Mapping[str, Any] | None = None,
    data: Address | None = None,
) -> Highlighted:
    """Mark the words, sentences or paragraphs of `text` that matter for `query`.

    `threshold` and `bounds` are as in a job's contexts, and `highlighter` is as in a job. Its
    models are loaded once and kept. Threads may share them.
    """
    marking = {"highlight": granularity or "", "threshold": threshold, "bounds": bounds}
    context = checked(ContextSpec, marking, "highlight")
    spec = checked(HighlighterSpec, expand(highlighter or {}), "highlighter")
    if not (isinstance(query, str) and query.strip() and isinstance(text, str)):
        raise InputError("highlighting needs a query and a text, each one string. Give both.")
    with _loading:
        loaded = _loaded(spec.model_dump_json(exclude_unset=True), data_address(data))
    asked, shown = unicodedata.normalize("NFC", storable(query.strip())), storable(text)
    weighed = weigh(shown, loaded.recaller.mentions(asked, shown), loaded.logprobs(asked, shown))

    share = _ALONE if context.threshold is None else context.threshold
    share = context.fixed_bounds.threshold(weighed) if context.fixed_bounds else share
    assert context.highlight
    spans = select(shown, weighed, context.highlight, share)
    ranked = sorted(weighed.entities, key=lambda entity: -entity.weight)
    return Highlighted(
        marked=marked(text, spans),
        spans=tuple(spans),
        threshold=share,
        weights={entity.name: entity.weight for entity in ranked},
    )


class _Loaded:
    def __init__(self, spec: str, data: str | None) -> None:
        found = resolve_highlighter(HighlighterSpec.model_validate_json(spec), data)
        self.recaller = found.recaller
        # With no cluster to ask, a GPU is used only if the scorer's `gpus` says so.
        gpus = found.scorer.spec.gpus
        config = place_model(found.scorer, Capacity((max(gpus, 1),) if gpus else ()), None).config
        self._engine = start_engine(config)
        # An engine stays with one event loop, and the caller may be running another.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def logprobs(self, query: str, text: str) -> list[Token]:
        call = self._engine.logprobs(prefix(query), text)
        return asyncio.run_coroutine_threadsafe(call, self._loop).result().tokens


_loaded = cache(_Loaded)
