"""Chain-of-Verification (Dhuliawala et al., arXiv 2309.11495): draft, plan, check and revise."""

import re
from typing import Annotated

from pydantic import Field

from ray_eval.core.generation import Message, Reply
from ray_eval.core.method import Method, Model
from ray_eval.core.sample import Problem
from ray_eval.methods.prompting import answer_alone, answer_form, chat, with_documents
from ray_eval.methods.running import together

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
