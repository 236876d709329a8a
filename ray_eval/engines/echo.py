"""Log-probabilities from a server that echoes a prompt's tokens, with no tokenizer at hand."""

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence

from ray_eval.core.errors import InfrastructureError
from ray_eval.core.generation import Token
from ray_eval.engines.base import OverWindowError

Echoed = Sequence[tuple[str, float | None]]

_BYTES = re.compile(r"^(?:bytes:.*|<0x[0-9A-F]{2}>)$")
# Some servers lose a token's spaces, and some also the characters that tokens split.
_COUNTED = (re.compile(r".", re.DOTALL), re.compile(r"\S"), re.compile(r"[!-~]"))


async def echoed_logprobs(
    prefix: str, text: str, echo: Callable[[str], Awaitable[Echoed | None]], *, whole: bool = False
) -> list[Token]:
    """`echo` gives None for a prompt over the window. The longer part is then halved."""
    if (echoed := await echo(prefix + text)) is not None:
        return [
            Token(max(start - len(prefix), 0), end - len(prefix), logprob)
            for start, end, logprob in _placed(echoed, prefix + text)
            if end > len(prefix)
        ]
    if whole:
        raise OverWindowError
    if len(prefix) >= max(len(text), 2):
        return await echoed_logprobs(prefix[len(prefix) // 2 :], text, echo)
    if len(text) < 2:
        raise InfrastructureError("the endpoint finds every prompt too long. Check its window.")
    middle = len(text) // 2
    cut = max(text.rfind(" ", middle // 2, middle), 0) or middle
    head = await echoed_logprobs(prefix, text[:cut], echo)
    tail = await echoed_logprobs(prefix, text[cut:], echo)
    return head + [Token(start + cut, end + cut, logprob) for start, end, logprob in tail]


def _placed(echoed: Echoed, prompt: str) -> Iterator[Token]:
    """By the characters that the tokens spell: servers' own offsets count a BOS token's name.

    A token that spells none stands for what lies between its neighbours.
    """
    # The first token has no probability, and may be a BOS token that the prompt does not spell.
    scored = [(_BYTES.sub("", token), logprob) for token, logprob in echoed if logprob is not None]
    for counted in _COUNTED:
        spelled = ["".join(counted.findall(token)) for token, _ in scored]
        if scored and "".join(counted.findall(prompt)).endswith("".join(spelled)):
            break
    else:
        raise InfrastructureError("the endpoint's echo is not the prompt. Use a local model.")
    places = [-1, *(match.start() for match in counted.finditer(prompt)), len(prompt)]
    at = len(places) - 1 - sum(map(len, spelled))
    for letters, (token, logprob) in zip(spelled, scored, strict=True):
        if letters:
            yield Token(places[at], places[at + len(letters) - 1] + 1, logprob)
        else:
            # An empty one begins the character that the next completes.
            yield Token(places[at - 1] + 1, places[at] + (not token), logprob)
        at += len(letters)
