"""Templates, BOS, reasoning blocks and stop strings, on a real tokenizer of single bytes."""

import pytest
from tokenizers import Tokenizer as Backend
from tokenizers import decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from ray_eval import InputError
from ray_eval.core.generation import Message, Sampling
from ray_eval.engines import checkpoints
from ray_eval.engines.base import EngineConfig
from ray_eval.engines.replies import make_reply
from ray_eval.engines.tokens import Completion, Tokenizer, load_tokenizer, template_of

BOS = 0
TURNS = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
PROMPT = (Message("system", "Be brief."), Message("user", "Why?"))


def pretrained(template=None, *, adds_bos=False):
    specials = ["<s>", "</s>", "<think>", "</think>"]
    symbols = [*specials, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Backend(models.BPE({symbol: id_ for id_, symbol in enumerate(symbols)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(specials)
    if adds_bos:
        backend.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", BOS)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def tokenizer(template=None, *, adds_bos=False):
    return wrapped(pretrained(template, adds_bos=adds_bos))


def wrapped(vocabulary, tags=None):
    return Tokenizer(vocabulary, template_of(vocabulary)).given({}, tags)


@pytest.mark.parametrize(("uses", "text"), [(True, "[user]Why?"), (False, "Why?\n")])
def test_a_base_model_can_do_without_the_template_that_it_ships(tmp_path, uses, text):
    pretrained(TURNS).save_pretrained(tmp_path)
    source = checkpoints.find(str(tmp_path), needs="tokenizer_config.json")
    config = EngineConfig("vllm", "base", tokenizer=source, chat_template=uses)
    assert load_tokenizer(config).render(PROMPT[1:]) == text


@pytest.mark.parametrize(
    ("template", "adds_bos", "count"),
    [
        ("{{ bos_token }}" + TURNS, True, 1),
        ("{{ bos_token }}" + TURNS, False, 1),
        (TURNS, True, 1),
        (None, True, 1),
        (TURNS, False, 0),
    ],
)
def test_bos_is_sent_once_to_a_model_that_uses_it(template, adds_bos, count):
    ids = Completion.begin(tokenizer(template, adds_bos=adds_bos), PROMPT, Sampling(9), 99).prompt
    assert ids.count(BOS) == ids[:1].count(BOS) == count


@pytest.mark.parametrize(
    ("template", "text"),
    [
        (TURNS, "[system]Be brief.[user]Why?"),
        (
            "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + TURNS,
            "[user]Be brief.\n\nWhy?",
        ),
        (TURNS.replace("messages", "messages if m.role != 'system'"), "[user]Be brief.\n\nWhy?"),
        (None, "Be brief.\n\nWhy?\n"),
        (
            TURNS.replace("{{ m.content }}", "{% for p in m.content %}{{ p.text }}{% endfor %}"),
            "[system]Be brief.[user]Why?",
        ),
        ("{{ strftime_now('%d %b %Y') }}" + TURNS, "26 Jul 2024[system]Be brief.[user]Why?"),
    ],
)
def test_rendering(template, text):
    assert tokenizer(template).render(PROMPT) == text


@pytest.mark.parametrize(
    ("template", "output"),
    [
        (TURNS, "\n\n<think>a\n\nb</think>\n\nHuế\n\n"),
        (TURNS + "<think>\n", "a\n\nb</think>\n\nHuế\n\n"),
    ],
)
def test_a_stop_string_waits_for_the_end_of_reasoning(template, output):
    codec = tokenizer(template)
    completion = Completion.begin(codec, PROMPT, Sampling(99, stop=("\n\n",)), 999)
    stops = [completion.extend([token]) for token in codec.encode(output)]
    assert stops.index(True) == len(stops) - 1
    reply = completion.reply("length")
    assert (reply.reasoning, reply.text, reply.finish) == ("a\n\nb", "Huế", "stop")


def test_a_template_gets_its_variables():
    codec = tokenizer(TURNS + "{% if enable_thinking is false %}<think></think>{% endif %}")
    assert codec.given({"enable_thinking": False}).render(PROMPT[1:]) == "[user]Why?<think></think>"
    assert codec.render(PROMPT[1:]) == "[user]Why?"


def test_a_template_that_shows_no_message_is_refused():
    with pytest.raises(InputError, match="leaves out the messages"):
        tokenizer("[assistant]")


def test_a_models_own_tags_survive_decoding_and_can_be_opened_by_its_template():
    tags = "<|plan|>", "<|done|>"
    (vocabulary := pretrained(TURNS + tags[0])).add_special_tokens(
        {"additional_special_tokens": list(tags)}
    )
    codec = wrapped(vocabulary, tags)
    for output, text in [("12?<|done|>13</s>", "13"), ("Final Answer: 12, or", "")]:
        completion = Completion.begin(codec, PROMPT, Sampling(99), 999)
        completion.extend(codec.encode(output))
        assert completion.reply("length").text == text


def test_a_long_thought_is_not_decoded_again_at_each_stop_string(monkeypatch):
    codec, lengths = tokenizer(TURNS + "<think>"), []
    decode = codec.decode
    monkeypatch.setattr(codec, "decode", lambda ids: lengths.append(len(ids)) or decode(ids))
    completion = Completion.begin(codec, PROMPT, Sampling(9999, stop=("\n\n",)), 9999)
    assert completion.extend(codec.encode("Hm.\n\n" * 200 + "</think>Hue\n\nMore"))
    assert completion.reply("length").text == "Hue"
    assert sum(length > 100 for length in lengths) < 10


def test_channels_survive_decoding():
    marks = ["<|channel|>", "<|message|>", "<|end|>", "<|start|>"]
    (vocabulary := pretrained(TURNS)).add_special_tokens({"additional_special_tokens": marks})
    completion = Completion.begin(codec := wrapped(vocabulary), PROMPT, Sampling(99), 999)
    completion.extend(codec.encode("{0}analysis{1}Hm.{2}{3}assistant{0}final{1}Hue".format(*marks)))
    assert ((reply := completion.reply("stop")).reasoning, reply.text) == ("Hm.", "Hue")


def test_reasoning_that_the_template_opened_and_the_limit_cut_is_no_answer():
    codec = tokenizer(TURNS + "<think>")
    completion = Completion.begin(codec, PROMPT, Sampling(99), 999)
    completion.extend(codec.encode("Final Answer: 4, or"))
    assert completion.reply("length").text == ""


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ("Hanoi? No.</think>Hue", "Hue"),
        ("[THINK]Hanoi?[/THINK]Hue", "Hue"),
        ("<|channel>thought\nHanoi?<channel|>Hue", "Hue"),
        ("<|channel|>analysis<|message|>Hanoi?assistant<|channel|>final<|message|>Hue", "Hue"),
        ("<|channel|>analysis<|message|>Final Answer: Hanoi, or", ""),
        ("<|channel|>final<|message|>Hue", "Hue"),
        ("<seed:think>Final Answer: 12\nWait", ""),
        ("<mm:think>Hanoi?</mm:think>Hue", "Hue"),
        ("<|START_THINKING|>Hanoi?<|END_THINKING|>Hue", "Hue"),
        ("◁think▷Hanoi?◁/think▷Hue", "Hue"),
        ("Hanoi?<|close|>think<|sep|><|open|>response<|sep|>Hue<|close|>response<|sep|>", "Hue"),
        ("<think>a</think><think>Final Answer: Hanoi</think>Hue", "Hue"),
        ("<think>a</think>Hue\n<think>Final Answer: Hanoi</think>", "Hue\n"),
        ("<think>a</think>Hue\n<think>Final Answer: Hanoi, or", "Hue\n"),
        ("<think>a</think>So:[THINK]Hanoi?[/THINK]Hue", "So:\nHue"),
        ("a</think>Final Answer: Hanoi. No.</think>Hue", "Hue"),
        ("a</think>Hue</think>", "Hue"),
        ("<think>What is </thought>? Hanoi?</think>Hue", "Hue"),
        ("St. Paul, Minnesota", "St. Paul, Minnesota"),
        ("Hue, I <think>", "Hue, I <think>"),
    ],
)
def test_the_answer_is_what_follows_reasoning(raw, text):
    assert make_reply(raw, "stop", (), 0, 0).text == text


def test_a_block_that_opens_in_mid_line_is_reasoning_if_the_reply_is_cut_off():
    assert make_reply("Hue. <think>Final Answer: Hanoi, or", "length", (), 0, 0).text == "Hue."


@pytest.mark.parametrize(
    ("opening", "written", "kept"),
    [
        ("", "Sure: {}", ""),
        ("", "\n<b>", ""),
        ("", "\n<think>Hm.</think> Sure", "\n<think>Hm.</think>"),
        ("", "[THINK]Hm.[/THINK] Sure", "[THINK]Hm.[/THINK]"),
        ("<think>", "Hm.</think> Sure", "Hm.</think>"),
    ],
)
def test_only_reasoning_goes_before_an_answer_that_is_held_to_a_schema(opening, written, kept):
    own = tokenizer(TURNS + opening)
    completion = Completion.begin(own, PROMPT, Sampling(99), 999)
    assert completion.think(own.encode(written))
    completion.drop_unless_thought()
    assert (own.decode(completion.tokens), completion.is_thinking) == (kept, False)
