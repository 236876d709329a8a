"""The `json` scorer, and tool calls. The rows and replies are model-written."""

import json

import pandas as pd
import pytest

import ray_eval
from ray_eval import InputError, Reply, ToolCall
from ray_eval.engines.replies import ChatCompletion
from ray_eval.scorers.grading import grade
from tests.support.jobs import command, job, simulated, stored_samples
from tests.support.own import definition, golds, graded, values
from tests.support.servers import chunk, completion, http_server, is_preflight

GOLD = {"Name": "Zoë", "age": 1, "tags": ["a", "b"]}
SCHEMA = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}
SAID = json.dumps(GOLD)
ROWS = [{"question": "Who?", "answer": GOLD}]


@pytest.fixture
def task(own):
    return own(ROWS, scorer={"name": "json", "json_schema": SCHEMA})


@pytest.mark.parametrize(
    "reply",
    [
        SAID,
        '{"tags": ["a", "b"], "age": 1.0, "Name": "Zoe\u0308", "note": null}',
        f'<think>{{"age": 2}}</think>{SAID}',
        f'For instance:\n```json\n{{"age": 2}}\n```\nSo:\n```json\n{SAID}\n```',
        f"Here it is: {SAID} See [1].",
        f"Final Answer: {SAID}",
        f"For ages in [0, 5) it is {SAID}",
        f"```python\nx = 1\n```\n```json\n{SAID}\n```\nand not {json.dumps(GOLD | {'age': 100})}",
    ],
)
def test_a_right_value(task, reply):
    assert set(graded(task, reply).scores.values()) == {1}


@pytest.mark.parametrize(
    ("changes", "fields", "valid"),
    [
        ({"age": 2}, 3 / 4, 1),
        ({"age": "1"}, 3 / 4, 0),
        ({"age": True}, 3 / 4, 0),
        ({"tags": ["b", "a"]}, 2 / 4, 1),
        ({"more": "\ud800"}, 4 / 5, 1),
    ],
)
def test_a_wrong_value(task, changes, fields, valid):
    found = graded(task, json.dumps(GOLD | changes))
    assert found.scores == {"exact_match": 0, "field_accuracy": fields, "valid": valid}
    assert str(found.prediction).encode()


@pytest.mark.parametrize(
    ("reply", "finish", "status"),
    [
        ("No idea.", "stop", "unparsed"),
        (f"{{broken: {SAID}}}", "stop", "unparsed"),
        ('{"age": NaN}', "stop", "unparsed"),
        ("[" * 100_000, "stop", "unparsed"),
        (SAID[:-1], "length", "truncated"),
    ],
    ids=range(5),
)
def test_no_value(task, reply, finish, status):
    assert grade(task.benchmark, task.view.samples[0], [Reply(reply, finish)]).status == status


@pytest.mark.parametrize("save", ["to_csv", "to_parquet"])
def test_golds_as_pandas_saves_them(own, tmp_path, save):
    rows = [*ROWS, {"question": "And?", "answer": {"age": 3}}]
    getattr(pd.DataFrame(rows), save)(tmp_path / "rows", index=False)
    task = own(tmp_path / "rows", scorer="json")
    assert [
        graded(task, json.dumps(it["answer"]), row=n).scores["exact_match"]
        for n, it in enumerate(rows)
    ] == [1, 1]


@pytest.mark.parametrize(
    ("gold", "schema", "method", "message"),
    [
        ("{broken", SCHEMA, (), "line 1: 'answer' is not valid JSON"),
        ({"age": "x"}, SCHEMA, (), "line 1: 'answer' does not fit its schema"),
        (GOLD, {"type": "dict"}, (), r"at \$.type. Mend the schema"),
        (GOLD, {"$ref": "#/$defs/absent"}, (), "a JSON schema is not valid"),
        (GOLD, SCHEMA, "cot", "`constrained: false`"),
    ],
)
def test_bad_input(own, gold, schema, method, message):
    with pytest.raises(InputError, match=message):
        own(
            [{"question": "?", "answer": gold}],
            method,
            scorer={"name": "json", "json_schema": schema},
        )


def test_an_endpoint_is_given_the_schema_and_an_engine_without_is_marked(tmp_path):
    (tmp_path / "rows.jsonl").write_text(json.dumps(ROWS[0]))
    formats = []

    def respond(request):
        formats.append(json.loads(request.body)["response_format"]["json_schema"]["schema"])
        return completion(SAID)

    with http_server(respond) as url:
        (tmp_path / "job.yaml").write_text(f"""
            models:
              - {{model: served, engine: openai, base_url: "{url}"}}
              - {{model: sim, engine: simulated}}
            tasks:
              - benchmarks:
                  - name: people
                    path: rows.jsonl
                    prompt: "{{{{ question }}}}"
                    gold: answer
                    scorer:
                      name: json
                      json_schema: {{type: object, maxProperties: 3, additionalProperties: true}}
        """)
        done = command("run", "--local", "job.yaml", "--json", cwd=tmp_path)
    found = [
        (it["value"], it["marks"]) for it in json.loads(done.stdout)["results"] if it["primary"]
    ]
    assert found == [(100, []), (0, ["simulated", "unconstrained"])]
    # The first is the question that tries the endpoint.
    assert formats == [{"type": "object", "maxProperties": 3, "additionalProperties": True}] * 2


CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "parameters": CITY}
CALL = {"name": "get_weather", "arguments": {"city": "Oslo"}}
ASKING = {"question": "Is it cold in Oslo?", "tools": [WEATHER], "answer": CALL}
IDLE = ASKING | {"question": "Hello", "answer": []}
TOOLS = {"scorer": "json", "tools": "tools"}


@pytest.mark.parametrize(
    ("text", "calls", "outcomes"),
    [
        ("", [("get_weather", '{"city":"Oslo"}')], [1, 0]),
        ("", [("get_weather", '{"city":"Rome"}')], [0, 0]),
        ("", [("get_weather", '{"city":"Oslo"}')] * 2, [0, 0]),
        ("", [("get_weather", '{"city":')], [None, None]),
        (f"Let me see.\n<tool_call>\n{json.dumps(CALL)}\n</tool_call>", [], [1, 0]),
        ('{"name": "get_weather", "parameters": {"city": "Oslo"}}', [], [1, 0]),
        ("Hello! I could use get_weather, if you ask.", [], [0, 1]),
        # A call in a form that is not read is not taken for no call.
        ("<function=get_weather>\n<parameter=city>Oslo</parameter>", [], [None, None]),
        ('I have only "get_weather", so I cannot.', [], [0, 1]),
        ("<tool_call>get_weather\n<arg_key>city</arg_key>", [], [None, None]),
        ('Action: get_weather\nAction Input: {"city": "Oslo"}', [], [None, None]),
        ('function get_weather\n```json\n{"city": "Oslo"}\n```', [], [None, None]),
        (f'{json.dumps(CALL)}\n{{"name": "get_weather", "arguments": {{', [], [None, None]),
        ('[get_weather(city="Oslo")]', [], [None, None]),
        ('{"name": "get_weather", "arguments": {"city": Oslo}}', [], [None, None]),
    ],
)
def test_a_call_is_checked(own, text, calls, outcomes):
    task = own([ASKING, IDLE], **TOOLS)
    reply = Reply(text, "stop", tool_calls=tuple(ToolCall(*it) for it in calls))
    grades = [grade(task.benchmark, sample, [reply]) for sample in task.view.samples]
    assert [it.scores["exact_match"] if it.status == "ok" else None for it in grades] == outcomes
    assert not any(sample.bad_gold for sample in task.view.samples)


def test_a_row_in_the_form_for_fine_tuning(own):
    wrapped = {"type": "function", "function": CALL | {"arguments": '{"city": "Oslo"}'}}
    answers = [{"content": None, "tool_calls": [wrapped]}, {"function_call": wrapped["function"]}]
    answers += [{"content": f"<tool_call>{json.dumps(CALL)}</tool_call>"}, {"content": "Hello!"}]
    rows = [
        {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", **answer}]}
        | {"tools": [{"type": "function", "function": WEATHER}]}
        for answer in answers
    ]
    assert golds(own(rows, **TOOLS, messages="messages", prompt=None, gold=None)) == [
        *[[CALL]] * 3,
        [],
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tools": ["get_weather"]}, "must list tools"),
        ({"tools": [WEATHER | {"parameters": CITY["properties"]}]}, "must be a JSON schema"),
        ({"answer": {"city": "Oslo"}}, "is no call"),
        ({"answer": CALL | {"name": "weather"}}, "there is no tool 'weather'"),
        (
            {"tools": [WEATHER | {"parameters": CITY | {"required": 1}}]},
            "a JSON schema is not valid",
        ),
    ],
)
def test_bad_tools(own, changes, message):
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        own([ASKING | changes], **TOOLS)


@pytest.mark.parametrize("streams", [True, False])
def test_tool_calls_are_asked_for_stored_and_shown(tmp_path, streams):
    def pieces():
        for function in (
            {"name": "get_weather"},
            {"arguments": '{"city":'},
            {"arguments": '"Oslo"}'},
        ):
            yield chunk(tool_calls=[{"index": 0, "function": function}])
        yield chunk(finish="tool_calls")

    def respond(request):
        if is_preflight(request):
            return completion("OK")
        assert json.loads(request.body)["tools"] == [{"type": "function", "function": WEATHER}]
        whole = [{"function": CALL | {"arguments": '{"city":"Oslo"}'}}]
        return (200, pieces()) if streams else completion(None, "tool_calls", tool_calls=whole)

    with http_server(respond) as url:
        model = {"model": "m", "engine": "openai", "base_url": url}
        spec = job(
            model, simulated(), benchmarks=[definition(tmp_path, [ASKING], **TOOLS)], methods=[]
        )
        run = ray_eval.run(spec, store=tmp_path, local=True).run
    [row] = ray_eval.samples(f"{run}@m")
    assert row["reply"] == 'get_weather({"city":"Oslo"})'
    assert row["calls"][0]["reply"]["tool_calls"] == [CALL | {"arguments": '{"city":"Oslo"}'}]
    assert set(stored_samples(run).status) == {"ok"}
    assert values(ray_eval.show(f"{ray_eval.rescore(run, local=True).run}@m"))["exact_match"] == 100


def test_tools_in_anthropics_form_and_a_row_with_none(own):
    rows = [
        ASKING | {"tools": [{"name": "get_weather", "input_schema": CITY}]},
        IDLE | {"tools": []},
    ]
    task = own(rows, **TOOLS)
    assert json.loads(task.view.samples[0].problem.tools)[0]["function"] == WEATHER
    assert graded(task, "Hello!", row=1).scores["exact_match"] == 1


def test_calls_that_are_made_at_once_have_no_order(own):
    rome = CALL | {"arguments": {"city": "Rome"}}
    said = [CALL | {"arguments": {"at": None, "city": "Rome"}}, CALL]
    assert graded(own([ASKING | {"answer": [CALL, rome]}], **TOOLS), json.dumps(said)).scores[
        "exact_match"
    ]


@pytest.mark.parametrize(
    "marks",
    [({"index": 0}, {"index": 1}), ({"index": 0, "id": "a"}, {"index": 0, "id": "b"}), ({}, {})],
)
def test_streamed_calls_stay_apart(marks):
    whole = ChatCompletion()
    for mark, name in zip(marks, "fg", strict=True):
        whole.add(chunk(tool_calls=[mark | {"function": {"name": name, "arguments": "{"}}]))
        whole.add(chunk(tool_calls=[{"index": mark.get("index"), "function": {"arguments": "}"}}]))
    whole.add(chunk(finish="tool_calls"))
    assert whole.reply().tool_calls == (ToolCall("f", "{}"), ToolCall("g", "{}"))
