import asyncio
import json
import threading
import time
from dataclasses import replace

import pytest

from ray_eval import InfrastructureError, InputError
from ray_eval.core.generation import Message, Sampling
from ray_eval.engines import start_engine
from ray_eval.engines.base import Endpoint, EngineConfig
from ray_eval.engines.openai import check
from ray_eval.job.models import locate
from ray_eval.job.schema import ModelSpec
from tests.support.servers import completion, free_port, http_server

KEY = "sk-not-a-real-key"
SAMPLING = Sampling(50)
OVER_WINDOW = 400, {"error": {"message": "This model's maximum context length is 256 tokens."}}


def config(url, concurrency=4, **args):
    return EngineConfig("openai", "m", args, endpoint=Endpoint(url, KEY, concurrency))


def ask(respond, sampling=SAMPLING, times=1, **options):
    async def together(url):
        engine = start_engine(config(url, **options))
        prompt = (Message("user", "Hi"),)
        try:
            return await asyncio.gather(*(engine.generate(prompt, sampling) for _ in range(times)))
        finally:
            await engine.close()

    with http_server(respond) as url:
        return asyncio.run(together(url))[0]


def in_turn(*responses):
    remaining = iter(responses)
    return lambda _: next(remaining)


def test_template_variables_go_to_the_server():
    async def ask(url):
        keys = {"chat_template_kwargs": {"enable_thinking": False}}
        engine = start_engine(replace(config(url, extra_body={"top_k": 2}), **keys))
        return await engine.generate((Message("user", "Hi"),), SAMPLING)

    with http_server(lambda request: completion(request.body.decode())) as url:
        sent = json.loads(asyncio.run(ask(url)).text)
    assert (sent["chat_template_kwargs"], sent["top_k"]) == ({"enable_thinking": False}, 2)


def test_the_request():
    def respond(request):
        assert request.headers["Authorization"] == f"Bearer {KEY}"
        return completion(request.body.decode())

    reply = ask(respond, Sampling(50, 0.7, 0.9, ("END",), 3), extra_body={"top_k": 20})
    assert json.loads(reply.text) == {
        "model": "m",
        "messages": [{"role": "user", "content": "Hi"}],
        "max_tokens": 50,
        "temperature": 0.7,
        "top_p": 0.9,
        "seed": 3,
        "top_k": 20,
    }
    assert (reply.prompt_tokens, reply.completion_tokens) == (7, 3)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (completion(None, "length"), ("", "", "length")),
        (completion("<think>a\n\nb</think>\n\n4\n\nQ", "length"), ("a\n\nb", "4", "stop")),
        (completion("\n\n4", reasoning_content="a"), ("a", "\n\n4", "stop")),
        (completion(None, "content_filter"), ("", "", "filtered")),
        (completion("4 \ud83d"), ("", "4 ?", "stop")),
    ],
)
def test_the_reply(response, expected):
    reply = ask(in_turn(response), Sampling(50, stop=("\n\n",)))
    assert (reply.reasoning, reply.text, reply.finish) == expected


def test_only_a_prompt_that_itself_exceeds_the_window_is_too_long():
    def tight(request):
        return OVER_WINDOW if b"max_tokens" in request.body else completion("4")

    assert ask(tight).text == "4"
    assert ask(lambda _: OVER_WINDOW).finish == "too_long"


def test_concurrency_is_used_and_bounded():
    full, inside, seen = threading.Barrier(3, timeout=30), set(), []

    def respond(request):
        inside.add(request)
        full.wait()
        time.sleep(0.05)
        seen.append(len(inside))
        inside.remove(request)
        return completion("4")

    ask(respond, times=12, concurrency=3)
    assert (max(seen), len(seen)) == (3, 12)


def test_retry_after_is_honoured():
    times = []

    def respond(_):
        times.append(time.monotonic())
        return (429, {}, {"Retry-After": 2}) if len(times) == 1 else completion("4")

    assert ask(respond).text == "4"
    assert times[1] - times[0] >= 2


def test_a_request_that_hangs_is_timed_out_and_retried():
    released, calls = threading.Event(), []

    def respond(request):
        calls.append(request)
        return completion("late" if len(calls) == 1 and released.wait(60) else "4")

    assert ask(respond, timeout=1).text == "4"
    released.set()


@pytest.mark.parametrize(
    ("response", "kind", "message"),
    [
        ((401, {"error": {"message": f"bad key {KEY}"}}), InputError, r"refused .*bad key \*\*\*"),
        ((404, {}), InfrastructureError, "404"),
        ((429, {"error": {"code": "insufficient_quota"}}), InputError, "quota is used up"),
        ((402, {}), InputError, "quota is used up"),
        ((400, {"error": {"message": "flagged"}}), InfrastructureError, "flagged"),
        ((500, {}), InfrastructureError, "500"),
        ((200, {"choices": []}), InfrastructureError, "no choices"),
        (completion("Final Answer: 1", "abort"), InfrastructureError, "abort"),
    ],
)
def test_a_failure_is_never_a_reply(response, kind, message):
    with pytest.raises(kind, match=message):
        ask(lambda _: response, max_retries=0)


def test_a_used_up_quota_is_not_retried():
    used_up = 429, {"error": {"type": "insufficient_quota"}}
    with pytest.raises(InputError, match="quota is used up"):
        ask(in_turn(used_up, completion("It would have passed")))


def test_the_check_before_a_run():
    listing = 200, {"data": [{"id": "other"}]}
    with http_server(
        in_turn(listing, completion("H"), listing, (404, {}), (403, {}), (403, {}))
    ) as url:
        check(config(url))
        with pytest.raises(InputError, match="404"):
            check(config(url))
        with pytest.raises(InputError, match="does not serve 'm'"):
            check(config(url))
    with pytest.raises(InfrastructureError, match=r"no answer from 127\.0\.0\.1"):
        check(config(f"http://127.0.0.1:{free_port()}"))


def test_openais_key_goes_elsewhere_only_on_request(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    model = {"model": "m", "engine": "openai", "base_url": "http://localhost/v1"}
    assert locate(ModelSpec(**model)).endpoint.api_key != KEY
    assert locate(ModelSpec(**model, api_key_env="OPENAI_API_KEY")).endpoint.api_key == KEY


def logprobs(respond, prefix, text):
    async def scored(url):
        engine = start_engine(config(url))
        try:
            return await engine.logprobs(prefix, text)
        finally:
            await engine.close()

    with http_server(respond) as url:
        return [(text[start:end], logprob) for start, end, logprob in asyncio.run(scored(url))]


def echo(tokens):
    """The first has no probability, and the last is generated."""
    scores = {"tokens": tokens, "token_logprobs": [None, *range(-1, -len(tokens), -1)]}
    usage = {"prompt_tokens": len(tokens) - 1, "completion_tokens": 1}
    return 200, {"choices": [{"logprobs": scores}], "usage": usage}


@pytest.mark.parametrize(
    ("tokens", "spans"),
    [
        (["Q", "\n", "In", " ", "", "東", " we"], ["In", " ", "東", "東", " we"]),
        (["<s>", "Q\n", "In", "", "", "東", "we"], ["In", " 東", " 東", "東", "we"]),
        (["Q", "\n", "In", " ", "\ufffd", "\ufffd", " we"], ["In", " 東 ", " 東 ", " 東 ", "we"]),
    ],
)
def test_echoed_tokens_are_found_in_the_text(tokens, spans):
    found = logprobs(in_turn(echo([*tokens, "!"])), "Q\n", "In 東 we")
    assert found == list(zip(spans, range(-2, -7, -1), strict=True))


def test_a_text_over_the_endpoints_window_is_scored_in_parts():
    def respond(request):
        prompt = json.loads(request.body)["prompt"]
        assert prompt.startswith("Q\n")
        return OVER_WINDOW if len(prompt) > 20 else echo([*prompt, "!"])

    text = "one two three four five six seven eight nine ten"
    assert "".join(span for span, _ in logprobs(respond, "Q\n", text)) == text


@pytest.mark.parametrize("response", [echo(["!"]), (404, {"error": {"message": "no route"}})])
def test_an_endpoint_that_cannot_echo_is_refused(response):
    with pytest.raises(InputError, match="gives no log-probabilities"):
        logprobs(in_turn(response), "Q\n", "Text")
