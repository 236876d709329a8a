"""The highlighter as the pipeline sees it: one more method on one more benchmark.

The method has a language model score a text, and the benchmark's parser recalls and weighs its
entities. Both are then spread over the cluster, stored and resumed as all replies and scores are.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ray_eval.contexts.highlight.recaller import Recaller
from ray_eval.contexts.highlight.scorer import weigh
from ray_eval.contexts.highlight.selector import marked
from ray_eval.contexts.highlight.units import Span
from ray_eval.core.benchmark import Benchmark
from ray_eval.core.generation import Message, Reply
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Problem

# Of the recaller, the scorer and the units that they go by.
VERSION = 1

_BETWEEN_DOCUMENTS = "\n\n"


class Surprisal(Method):
    name = "surprisal"
    version = 1
    summary = "How likely each token of a text is, after a query"

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        [text] = problem.documents
        return [
            await model((Message("user", prefix(problem.question)), Message("assistant", text)))
        ]


def weighing(recaller: Recaller) -> Benchmark:
    """Its prediction is a `Weighed`, as JSON."""
    return Benchmark(
        name="highlights",
        version=VERSION,
        summary="Texts to be weighed",
        splits={},
        load=lambda path, subset: (),
        parse=partial(_weighed, recaller),
        score=lambda weighed, sample: {},
        metrics=(),
        max_tokens=0,
        default_method=Surprisal.name,
    )


def prefix(query: str) -> str:
    return f"{query}\n"


def case(problem: Problem) -> Problem:
    """What the highlighter is shown of a problem: one query, and its documents as one text."""
    query = "\n".join([problem.question, *problem.options, *problem.segments])
    text = _BETWEEN_DOCUMENTS.join(problem.with_evidence().documents)
    return Problem(query, "", "", documents=(text,))


def with_marks(problem: Problem, spans: Sequence[Span]) -> Problem:
    """`spans` are in the text of its `case`, where none crosses a line's end."""
    problem, documents, offset = problem.with_evidence(), [], 0
    for text in problem.documents:
        own = [(a - offset, b - offset) for a, b in spans if offset <= a < offset + len(text)]
        documents.append(marked(text, own))
        offset += len(text) + len(_BETWEEN_DOCUMENTS)
    return replace(problem, documents=tuple(documents), highlighted=bool(spans))


def _weighed(recaller: Recaller, reply: Reply, problem: Problem) -> str:
    [text] = problem.documents
    return weigh(text, recaller.mentions(problem.question, text), reply.tokens()).model_dump_json()
