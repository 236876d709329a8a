import asyncio
import json
import threading
import time
from dataclasses import replace

import pytest

from ray_eval import InfrastructureError, InputError
from ray_eval.config.job import ModelSpec
from ray_eval.core.generation import SCORE_WHOLE, Message, Reply, Sampling
from ray_eval.engines import start_engine
from ray_eval.engines.base import Endpoint, EngineConfig
from ray_eval.engines.openai import check
from ray_eval.engines.replies import UnseenTemplate
from ray_eval.plan.models import resolve_model
from tests.support.servers import chunk, completion, free_port, http_server, is_preflight

KEY = "sk-not-a-real-key"
SAMPLING = Sampling(50)
OVER_WINDOW = 400, {"error": {"message": "This model's maximum context length is 256 tokens."}}


def config(url, concurrency=4, **args):
    return EngineConfig("openai", "m", args, endpoint=Endpoint(url, KEY, concurrency))


def ask(respond, sampling=SAMPLING, times=1, tags=None, **options):
    async def together(url):
        engine = start_engine(replace(config(url, **options), reasoning_tags=tags))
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
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    assert (reply.prompt_tokens, reply.completion_tokens) == (7, 3)


def sent(sampling, **options):
    """The fields of the request, but for those that every one has."""
    body = json.loads(
        ask(lambda request: completion(request.body.decode()), sampling, **options).text
    )
    always = ("model", "messages", "max_tokens", "stream", "stream_options")
    return {name: value for name, value in body.items() if name not in always}


def test_only_the_settings_that_do_something_are_sent():
    card = {"top_k": 20, "min_p": 0.05, "presence_penalty": 1.5, "frequency_penalty": 0.5}
    card |= {"repetition_penalty": 1.1, "reasoning_effort": "low"}
    assert sent(Sampling(50, 0.6, **card)) == {"temperature": 0.6, "seed": 0, **card}
    assert sent(Sampling(50, top_p=0.9, top_k=20, presence_penalty=1)) == {
        "temperature": 0,
        "presence_penalty": 1,
    }
    assert sent(Sampling(50, 1), extra_body={"temperature": None, "seed": None}) == {}


def refused(message, **fields):
    return 400, {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("field", "message", "instead"),
    [
        (
            "max_tokens",
            "'max_tokens' is not supported. Use 'max_completion_tokens'.",
            "max_completion_tokens",
        ),
        ("stream_options", "Extra inputs are not permitted: stream_options", "stream"),
        ("stream", "Your organization must be verified to stream this model.", "max_tokens"),
    ],
)
def test_requests_are_worded_as_the_server_asks(field, message, instead):
    bodies = []

    def respond(request):
        bodies.append(json.loads(request.body))
        return (
            refused(message, code="unsupported_parameter")
            if field in bodies[-1]
            else completion("4")
        )

    assert ask(respond, times=3, concurrency=1).text == "4"
    assert [field in body for body in bodies] == [True, False, False, False]
    assert bodies[-1][instead]


def test_a_streamed_reply_outlasts_the_timeout_while_tokens_come():
    def events():
        yield chunk(reasoning_content="Hm")
        for word in ("One", " two", " three", " four", " five"):
            time.sleep(0.5)
            yield chunk(word)
        yield chunk(finish="length")
        yield {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 6}}

    reply = ask(in_turn((200, events())), timeout=2, max_retries=0)
    assert reply == Reply("One two three four five", "length", "Hm", 7, 6)


@pytest.mark.parametrize("ending", [[], [{"error": {"message": "engine died"}}]])
def test_a_stream_that_breaks_off_is_asked_for_again_and_is_never_a_reply(ending):
    def broken():
        return 200, (event for event in [chunk("Final Answer: 1"), *ending])

    assert ask(in_turn(broken(), completion("Final Answer: 12"))).text == "Final Answer: 12"
    with pytest.raises(InfrastructureError, match="the reply broke off"):
        ask(in_turn(broken()), max_retries=0)


def test_tokens_that_the_server_does_not_count_are_unknown():
    reply = ask(in_turn((200, {"choices": completion("4")[1]["choices"]})))
    assert (reply.text, reply.prompt_tokens, reply.completion_tokens) == ("4", None, None)


THOUGHT = "Maybe the answer is 12. Wait, that is wrong"


@pytest.mark.parametrize(
    ("brief", "text"), [("Hm.</think>OK", ""), ("<think>Hm.</think>OK", THOUGHT), ("OK", THOUGHT)]
)
def test_a_cut_off_reply_is_a_thought_if_the_servers_template_opens_one(brief, text):
    asked = []

    def respond(request):
        asked.append(is_preflight(request))
        return completion(brief) if asked[-1] else completion(THOUGHT, "length")

    reply = ask(respond, times=3)
    assert (reply.text, reply.reasoning, reply.finish) == (text, THOUGHT * (not text), "length")
    assert asked.count(True) == 1


def test_a_cut_off_reply_is_a_thought_if_others_come_with_theirs_apart():
    assert ask(in_turn(completion(THOUGHT, "length"), completion("OK", reasoning="Hm."))).text == ""


def test_one_stray_tag_does_not_make_thoughts_of_all_cut_off_replies():
    async def last(raws):
        template = UnseenTemplate(None)
        return [await template.reply(raw, SAMPLING, ask=None) for raw in raws][-1]

    raws = [Reply(text, "stop") for text in ("4", "a</think>4", "4")]
    assert asyncio.run(last([*raws, Reply("4, as", "length")])).text == "4, as"
    assert asyncio.run(last([raws[1], Reply("4, as", "length")])).text == ""


def test_a_model_that_names_its_tags_is_known_to_think():
    tags = "<plan>", "</plan>"
    assert ask(in_turn(completion(THOUGHT, "length")), tags=tags).text == ""
    assert ask(in_turn(completion("12?</plan>13, as", "length")), tags=tags).text == "13, as"
    assert ask(in_turn(completion("13, as", "length", reasoning="12?")), tags=tags).text == "13, as"


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (completion(None, "length"), ("", "", "length")),
        (completion("<think>a\n\nb</think>\n\n4\n\nQ", "length"), ("a\n\nb", "4", "stop")),
        (completion("\n\n4", reasoning_content="a"), ("a", "\n\n4", "stop")),
        (completion(None, "content_filter"), ("", "", "filtered")),
        (completion(None, refusal="I cannot help."), ("", "I cannot help.", "filtered")),
        (refused("The prompt was filtered.", code="content_filter"), ("", "", "filtered")),
        (completion("a</think>4", "model_length"), ("a", "4", "length")),
        (
            completion(
                [
                    {"type": "thinking", "thinking": [{"type": "text", "text": "5?"}]},
                    {"type": "text", "text": "It is "},
                    {"type": "text", "text": "4"},
                ]
            ),
            ("5?", "It is 4", "stop"),
        ),
        (completion("4 \ud83d"), ("", "4 ?", "stop")),
    ],
)
def test_the_reply(response, expected):
    reply = ask(in_turn(response), Sampling(50, stop=("\n\n",)))
    assert (reply.reasoning, reply.text, reply.finish) == expected


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 256 tokens.",
        "max_tokens=4000 cannot be greater than max_model_len=256.",
        "max_tokens must be at least 1, got 0.",
        "Input length (300 tokens) exceeds the maximum allowed length (256 tokens).",
        "prompt is too long: 34000 tokens > 32768 maximum",
        "The input token count (34000) exceeds the maximum number of tokens allowed (32768).",
    ],
)
def test_only_a_prompt_that_itself_exceeds_the_window_is_too_long(message):
    def tight(request):
        return refused(message) if b"max_tokens" in request.body else completion("4")

    assert ask(tight).text == "4"
    assert ask(lambda _: refused(message)).finish == "too_long"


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
        (completion("1", "insufficient_system_resource"), InfrastructureError, "insufficient"),
        (completion(None, None), InfrastructureError, "no finish reason"),
        ((200, b"<html>"), InfrastructureError, "no choices"),
        (refused("'seed' is unknown", code="unsupported_parameter"), InputError, "seed: null"),
    ],
)
def test_a_failure_is_never_a_reply(response, kind, message):
    with pytest.raises(kind, match=message):
        ask(lambda _: response, max_retries=0)


def test_a_used_up_quota_is_not_retried():
    used_up = 429, {"error": {"type": "insufficient_quota"}}
    with pytest.raises(InputError, match="quota is used up"):
        ask(in_turn(used_up, completion("It would have passed")))


def test_the_check_before_a_run_sends_each_distinct_set_of_parameters_once():
    bodies = []

    def respond(request):
        bodies.append(json.loads(request.body))
        return completion("OK")

    with http_server(respond) as url:
        check(
            config(url), [Sampling(900), Sampling(64, stop=("x",)), Sampling(64, 0.7)], "Be kind."
        )
    assert [(it["max_tokens"], it["temperature"]) for it in bodies] == [(900, 0), (64, 0.7)]
    assert bodies[0]["messages"][0] == {"role": "system", "content": "Be kind."}


@pytest.mark.parametrize(
    ("response", "kind", "message"),
    [
        ((404, {}), InputError, "does not serve 'm'.*404"),
        ((403, {}), InputError, "does not serve 'm'"),
        (refused("'temperature' does not support 0"), InputError, "{temperature: null}"),
        (refused("max_tokens is too large: 50"), InputError, "Lower `max_tokens`"),
        ((422, {"detail": "no"}), InputError, "refuses the request .* Check `model`, `sampling`"),
        ((422, {"detail": [{"loc": ["body", "top_k"]}]}), InputError, "{top_k: null}"),
        ((500, {}), InfrastructureError, "500"),
    ],
)
def test_the_check_names_what_the_server_refuses(response, kind, message):
    with http_server(lambda _: response) as url, pytest.raises(kind, match=message):
        check(config(url, max_retries=0), [SAMPLING])


def test_the_check_passes_a_busy_server_but_no_dead_one_and_none_that_cannot_score():
    with http_server(in_turn((429, {}), (404, {}))) as url:
        check(config(url, max_retries=0), [SAMPLING])
        with pytest.raises(InputError, match="gives no log-probabilities"):
            check(config(url), [SCORE_WHOLE])
    with pytest.raises(InfrastructureError, match=r"no answer from 127\.0\.0\.1"):
        check(config(f"http://127.0.0.1:{free_port()}", max_retries=0), [SAMPLING])


def test_openais_key_goes_elsewhere_only_on_request(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    model = {"model": "m", "engine": "openai", "base_url": "http://localhost/v1"}
    assert resolve_model(ModelSpec(**model)).config.endpoint.api_key != KEY
    assert (
        resolve_model(ModelSpec(**model, api_key_env="OPENAI_API_KEY")).config.endpoint.api_key
        == KEY
    )


def logprobs(respond, prefix, text):
    async def scored(url):
        engine = start_engine(config(url))
        try:
            return await engine.logprobs(prefix, text)
        finally:
            await engine.close()

    with http_server(respond) as url:
        tokens, read = asyncio.run(scored(url))
    return [(text[start:end], logprob) for start, end, logprob in tokens], read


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
    found, read = logprobs(in_turn(echo([*tokens, "!"])), "Q\n", "In 東 we")
    assert found == list(zip(spans, range(-2, -7, -1), strict=True))
    assert read == len(tokens)


def test_a_text_over_the_endpoints_window_is_scored_in_parts():
    def respond(request):
        prompt = json.loads(request.body)["prompt"]
        assert prompt.startswith("Q\n")
        if len(prompt) > 20:
            return OVER_WINDOW
        accepted.append(prompt)
        return echo([*prompt, "!"])

    accepted = []
    text = "one two three four five six seven eight nine ten"
    found, read = logprobs(respond, "Q\n", text)
    assert "".join(span for span, _ in found) == text
    assert read == sum(map(len, accepted))


@pytest.mark.parametrize("response", [echo(["!"]), (404, {"error": {"message": "no route"}})])
def test_an_endpoint_that_cannot_echo_is_refused(response):
    with pytest.raises(InputError, match="gives no log-probabilities"):
        logprobs(in_turn(response), "Q\n", "Text")
