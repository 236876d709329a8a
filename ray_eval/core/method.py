"""A method is ordinary control flow over one or more calls of a model."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

from ray_eval.core.generation import Prompt, Reply, Sampling
from ray_eval.core.plugins import Configurable
from ray_eval.core.sample import Problem


class Model(Protocol):
    async def __call__(self, prompt: Prompt, *, repeat: int = 0) -> Reply:
        """Ask once. Calls with the same prompt need another `repeat` to get another seed."""


class Method(Configurable):
    """A way of prompting a model. A subclass's fields are the options that a job may set."""

    # Raise it when the method's calls change in a way that its templates do not show.
    version: ClassVar[int] = 1
    # All text that the method adds to its prompts. It is part of every reply's key.
    templates: ClassVar[tuple[str, ...]] = ()
    # Whether it also shows a problem's evidence, and makes no sense without any documents.
    retrieves: ClassVar[bool] = False
    # Whether its examples show their reasoning before the answer.
    reasons: ClassVar[bool] = False
    # Whether it can show a data set's rows as examples. If not, it has solutions of its own.
    takes_shots: ClassVar[bool] = True
    # Whether it writes no answer, and has the model weigh each option or label.
    ranks: ClassVar[bool] = False

    # Whether it gives several final replies, of which the commonest answer counts.
    votes: ClassVar[bool] = False
    # Whether it adds nothing to a prompt about the form of the reply.
    is_bare: ClassVar[bool] = False

    @abstractmethod
    async def __call__(self, problem: Problem, model: Model) -> Sequence[Reply]:
        """Return the replies that hold the answer. Several are put to a vote at scoring."""

    def sampling(self, given: Sampling) -> Sampling:
        """Return the job's sampling, as this method needs it."""
        return given

    def postprocess(self, reply: Reply, problem: Problem) -> Reply:
        """Return what a final reply amounts to: itself, unless it is a program to run."""
        return reply

    def choose(self, finals: Sequence[Reply], problem: Problem) -> int:
        """Return the index of the option or label that a method which ranks has picked."""
        raise NotImplementedError

    @property
    def passes_at(self) -> tuple[int, ...]:
        """These are the values of k for which pass@k is reported."""
        return ()

    @property
    def depth(self) -> int:
        """The most calls that it makes one after another. Deep methods are started first."""
        return max((method.depth for method in self.inner.values()), default=1)

    @property
    def inner(self) -> dict[str, "Method"]:
        """The options that are methods themselves."""
        return {name: value for name, value in self if isinstance(value, Method)}

    @property
    def parts(self) -> list["Method"]:
        return [self, *(part for method in self.inner.values() for part in method.parts)]

    @property
    def shows_evidence(self) -> bool:
        return any(part.retrieves for part in self.parts)

    @property
    def label(self) -> str:
        options = self.model_dump(mode="json", exclude_defaults=True)
        options |= {name: method.label for name, method in self.inner.items() if name in options}
        shown = ", ".join(f"{name}={value}" for name, value in options.items())
        return f"{self.name}({shown})" if shown else self.name

    def to_dict(self) -> dict[str, Any]:
        inner = {name: method.to_dict() for name, method in self.inner.items()}
        return {"name": self.name, **self.model_dump(mode="json"), **inner}
