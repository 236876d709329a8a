"""The methods that make several calls for a sample."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from ray_eval.core.generation import (
    SAMPLED_TEMPERATURE,
    SCORE_WHOLE,
    Message,
    Prompt,
    Reply,
    Sampling,
)
from ray_eval.core.keys import AT_SCORING
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Example, Problem, labelled, unlabelled
from ray_eval.methods.prompting import (
    answer_alone,
    answer_form,
    chat,
    translated,
    turns,
    with_documents,
)
from ray_eval.methods.running import together
from ray_eval.methods.single_call import ChainOfThought


def _within_samples(ks: tuple[int, ...], info: ValidationInfo) -> tuple[int, ...]:
    if (most := max(ks, default=0)) > (samples := info.data.get("samples", most)):
        raise ValueError(f"pass@{most} needs {most} samples, and there are {samples}. Raise them.")
    return tuple(sorted(set(ks)))


PassAt = Annotated[
    tuple[Annotated[int, Field(ge=1)], ...],
    BeforeValidator(lambda ks: ks if isinstance(ks, list | tuple) else [ks]),
    AfterValidator(_within_samples),
    AT_SCORING,
]


class SelfConsistency(Method):
    """Self-consistency (Wang et al., arXiv 2203.11171): another method, sampled and voted on."""

    name = "self_consistency"
    summary = "The commonest answer of several samples of another method"
    votes = True
    method: Method = ChainOfThought()
    samples: Annotated[int, Field(ge=2, le=1000)] = 5
    temperature: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    pass_at: PassAt = ()

    @property
    def passes_at(self) -> tuple[int, ...]:
        return self.pass_at

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        def numbered(sample: int) -> Model:
            async def ask(prompt: Prompt, *, repeat: int = 0) -> Reply:
                return await model(prompt, repeat=repeat * self.samples + sample)

            return ask

        attempts = (self.method(problem, numbered(sample)) for sample in range(self.samples))
        return [reply for finals in await together(attempts) for reply in finals]

    def sampling(self, given: Sampling) -> Sampling:
        # Greedy samples would all be the same.
        temperature = self.temperature or given.temperature or SAMPLED_TEMPERATURE
        return self.method.sampling(replace(given, temperature=temperature))

    def postprocess(self, reply: Reply, problem: Problem) -> Reply:
        return self.method.postprocess(reply, problem)


DRAFT = "Unless you are asked for something else, reply with the single line"
PLAN = (
    "Now do not answer, but check your draft. Write up to {count} short questions whose answers "
    "would show whether it is right. Each must make sense on its own, without the task or the "
    "draft. Write nothing else: one on each line, ending in a question mark."
)
CHECK = "Answer the question in one or two sentences."
RESULT = "Check: {question}\nResult: {answer}"
REVISE = (
    "These checks were made without sight of your draft:\n\n{checks}\n\nKeep the draft's answer "
    "if they agree with it, and correct it if they do not. Reply with the single line {form}"
)
# A question may follow a bullet, a number or a label such as "Q1:".
_QUESTION = re.compile(
    r"^[-•*# ]{0,8}(?:(?:Q|Question ?)?\d{0,2}[.):][* ]+)?(\w.{0,500}[?？])[\"”*]{0,3}",
    re.MULTILINE,
)


class ChainOfVerification(Method):
    """Chain-of-Verification (Dhuliawala et al., arXiv 2309.11495): draft, plan, check, revise."""

    name = "cove"
    templates = (DRAFT, PLAN, CHECK, RESULT, REVISE)
    summary = "A draft, checking questions answered apart from it, then a revision"

    questions: Annotated[int, Field(ge=1, le=50)] = 3

    @property
    def depth(self) -> int:
        return 4

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        async def check(question: str) -> str:
            asked = Message("user", with_documents(problem, f"Question: {question}"))
            reply = await model((Message("system", CHECK), asked))
            return RESULT.format(question=question, answer=reply.text.strip())

        task = chat(problem, DRAFT, answer_alone)
        drafted = (*task, Message("assistant", (await model(task)).text))
        plan = await model((*drafted, Message("user", PLAN.format(count=self.questions))))
        planned = list(dict.fromkeys(_QUESTION.findall(plan.text)))[: self.questions]
        checks = "\n\n".join(await together(map(check, planned))) or "(none)"
        revise = REVISE.format(checks=checks, form=answer_form(problem))
        return [await model((*drafted, Message("user", revise)))]


class Loglikelihood(Method):
    """The option or label that the model finds likeliest. It needs no following of instructions."""

    name = "loglikelihood"
    summary = "The likeliest option or label, with nothing generated"
    ranks = True

    letters: bool = False
    per_character: Annotated[bool, AT_SCORING] = False

    async def __call__(self, problem: Problem, model: Model) -> list[Reply]:
        cue = f"{translated('Answer', problem)}:"

        def solve(example: Example, problem: Problem) -> str:
            if not example.options:
                return f"{cue} {example.answer}"
            return f"{cue} {self._spelled(example.options)[unlabelled(example.answer)[0]]}"

        shown = replace(problem, plain=True, lists_options=problem.lists_options and self.letters)
        [asked] = turns(problem.instruction, shown, solve)
        context = Message("user", f"{asked.content}\n{cue}")
        choices = (Message("assistant", f" {choice}") for choice in self._choices(problem))
        return await together(model((context, choice)) for choice in choices)

    def sampling(self, given: Sampling) -> Sampling:
        return SCORE_WHOLE

    def choose(self, finals: Sequence[Reply], problem: Problem) -> int:
        def likelihood(reply: Reply, choice: str) -> float:
            # With no token at all, it would be the likeliest.
            first, *rest = (token.logprob for token in reply.tokens())
            return sum(rest, first) / (len(choice) if self.per_character else 1)

        found = [likelihood(*pair) for pair in zip(finals, self._choices(problem), strict=True)]
        return found.index(max(found))

    def _choices(self, problem: Problem) -> Sequence[str]:
        return self._spelled(problem.options) or problem.labels

    def _spelled(self, options: Sequence[str]) -> Sequence[str]:
        return [labelled(index)[1] for index in range(len(options))] if self.letters else options
