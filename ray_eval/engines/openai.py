"""Any endpoint that speaks OpenAI's chat completions."""

import asyncio
import re
from dataclasses import asdict, replace
from http import HTTPStatus
from typing import Any

import openai

from ray_eval.core.errors import InfrastructureError, InputError, RayEvalError, explain
from ray_eval.core.generation import Finish, Prompt, Reply, Sampling, Token
from ray_eval.core.secrets import declare_url
from ray_eval.engines.arguments import OpenAIArguments
from ray_eval.engines.base import EngineConfig
from ray_eval.engines.echo import Echoed, echoed_logprobs
from ray_eval.engines.replies import make_reply

# As OpenAI, vLLM, SGLang and llama.cpp word it.
_OVER_WINDOW = re.compile(r"context[ _](?:length|size|window)|maximum model length", re.I)
_FINISHES: dict[str, Finish] = {"length": "length", "content_filter": "filtered"}
_CHECK_SECONDS = 10
_NO_QUOTA = "insufficient_quota"
_NO_ECHO = (
    "the endpoint gives no log-probabilities of a prompt ({}). "
    "Use a local model, or a server whose /completions takes `echo`, as vLLM's does."
)


class OpenAI:
    def __init__(self, config: EngineConfig) -> None:
        assert config.endpoint
        args = OpenAIArguments.model_validate(config.args)
        self._config = config
        self._extra_body = args.extra_body
        if config.chat_template_kwargs:
            self._extra_body |= {"chat_template_kwargs": dict(config.chat_template_kwargs)}
        # The client retries with back-off, and honours Retry-After.
        self._client = openai.AsyncOpenAI(
            **_address(config),
            timeout=args.timeout,
            max_retries=args.max_retries,
            http_client=openai.DefaultAsyncHttpxClient(event_hooks={"response": [_mark_quota]}),
        )
        self.slots = config.endpoint.concurrency
        self._in_flight = asyncio.Semaphore(self.slots)

    async def generate(self, prompt: Prompt, sampling: Sampling) -> Reply:
        request: dict[str, Any] = {
            "model": self._config.model,
            "messages": [asdict(message) for message in prompt],
            "temperature": sampling.temperature,
            "extra_body": self._extra_body,
        }
        if not sampling.greedy:
            request |= {"top_p": sampling.top_p, "seed": sampling.seed}
        limited: dict[str, Any] = {**request, _limit_name(self._client): sampling.max_tokens}
        # Stop strings are not sent: a server would apply them inside reasoning too.
        async with self._in_flight:
            # A server may refuse a prompt that fits, because the longest reply would not.
            # Without a limit it fills what is left of the window, as the other engines do.
            for attempt in (limited, request):
                try:
                    response = await self._client.chat.completions.create(**attempt)
                    return _reply(response, sampling)
                except openai.APIError as error:
                    if not _is_over_window(error):
                        raise _translate(error, self._config) from None
        return Reply("", "too_long")

    async def logprobs(self, prefix: str, text: str, *, whole: bool = False) -> list[Token]:
        return await echoed_logprobs(prefix, text, self._echo, whole=whole)

    async def close(self) -> None:
        await self._client.close()

    async def _echo(self, prompt: str) -> Echoed | None:
        """The prompt's tokens, or None if it exceeds the window. Chat completions give none."""
        try:
            async with self._in_flight:
                response = await self._client.completions.create(
                    model=self._config.model,
                    prompt=prompt,
                    echo=True,
                    logprobs=0,
                    max_tokens=1,
                    extra_body=self._extra_body,
                )
        except openai.APIError as error:
            if _is_over_window(error):
                return None
            if not isinstance(error, openai.NotFoundError | openai.BadRequestError):
                raise _translate(error, self._config) from None
            raise InputError(_NO_ECHO.format(_translate(error, self._config))) from None
        echo = response.choices[0].logprobs if response.choices else None
        # Some servers ignore `echo`, and score only the token that they generate.
        if not (echo and echo.tokens and echo.token_logprobs and len(echo.tokens) > 1):
            raise InputError(_NO_ECHO.format("it ignores `echo`"))
        count = response.usage.prompt_tokens if response.usage else -1
        return list(zip(echo.tokens, echo.token_logprobs, strict=True))[:count]


def start(config: EngineConfig) -> OpenAI:
    return OpenAI(config)


def check(config: EngineConfig) -> None:
    """Fails on a wrong address, key or model name; as a rule, without spending a token."""
    with openai.OpenAI(**_address(config), timeout=_CHECK_SECONDS, max_retries=1) as client:
        if _lists(client, config.model):
            return
        # Not every service lists its models, or all of them. One token settles it.
        request: dict[str, Any] = {_limit_name(client): 1, "model": config.model}
        try:
            client.chat.completions.create(messages=[{"role": "user", "content": "Hi"}], **request)
        except openai.APIError as error:
            problem = _translate(error, config)
            # In a run these may be about one request. Here they can only be about the model.
            if isinstance(error, openai.NotFoundError | openai.PermissionDeniedError):
                raise InputError(
                    f"the endpoint does not serve {config.model!r} to this key ({problem}). "
                    "Check `model`, `base_url` and `api_key_env`."
                ) from None
            if isinstance(problem, InputError) or type(error) is openai.APIConnectionError:
                raise problem from None


async def _mark_quota(response: Any) -> None:
    """A quota that is used up has the status of a rate limit, but does not pass with time."""
    if (
        response.status_code == HTTPStatus.TOO_MANY_REQUESTS
        and _NO_QUOTA.encode() in await response.aread()
    ):
        response.headers["x-should-retry"] = "false"


def _lists(client: openai.OpenAI, model: str) -> bool:
    try:
        return any(listed.id == model for listed in client.models.list())
    except Exception:
        return False


def _address(config: EngineConfig) -> dict[str, Any]:
    assert config.endpoint
    declare_url(config.endpoint.base_url or "")
    return {"base_url": config.endpoint.base_url, "api_key": config.endpoint.api_key}


def _limit_name(client: openai.OpenAI | openai.AsyncOpenAI) -> str:
    """OpenAI's newer models refuse the old name; some other servers ignore the new one."""
    official = client.base_url.host.endswith((".openai.com", ".openai.azure.com"))
    return "max_completion_tokens" if official else "max_tokens"


def _reply(response: Any, sampling: Sampling) -> Reply:
    if not getattr(response, "choices", None):
        raise InfrastructureError("the endpoint's answer holds no choices. Check `base_url`.")
    choice, usage = response.choices[0], response.usage
    # vLLM says so, with whatever text it had, when it is shut down in mid-reply.
    if choice.finish_reason in ("abort", "error"):
        raise InfrastructureError(f"the endpoint ended the reply with {choice.finish_reason!r}.")
    reply = make_reply(
        _text(choice.message, "content"),
        _FINISHES.get(choice.finish_reason, "stop"),
        sampling.stop,
        getattr(usage, "prompt_tokens", None) or 0,
        getattr(usage, "completion_tokens", None) or 0,
    )
    apart = _text(choice.message, "reasoning") or _text(choice.message, "reasoning_content")
    return replace(reply, reasoning=apart or reply.reasoning)


def _text(message: object, field: str) -> str:
    # JSON can spell half of a surrogate pair, which Parquet cannot store.
    return (getattr(message, field, None) or "").encode(errors="replace").decode()


def _is_over_window(error: openai.APIError) -> bool:
    refused = isinstance(error, openai.APIStatusError) and error.status_code in (400, 413, 422)
    return refused and bool(_OVER_WINDOW.search(f"{error.code} {error.message}"))


def _translate(error: openai.APIError, config: EngineConfig) -> RayEvalError:
    assert config.endpoint
    # Servers quote the key that they refuse.
    said = explain(error).replace(config.endpoint.api_key, "***")[:500].rstrip(".")
    if isinstance(error, openai.AuthenticationError):
        return InputError(f"the API key was refused ({said}). Name its variable in `api_key_env`.")
    unpaid = getattr(error, "status_code", None) == HTTPStatus.PAYMENT_REQUIRED
    if unpaid or _NO_QUOTA in (error.code, error.type):
        return InputError(f"the API quota is used up ({said}). Raise it and run the job again.")
    if isinstance(error, openai.APIConnectionError):
        return InfrastructureError(
            f"no answer from {error.request.url.host} ({said}). "
            "Check `base_url`, the server and engine_args.timeout."
        )
    return InfrastructureError(said)
