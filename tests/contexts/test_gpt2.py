"""The highlighter with real GPT-2, against a use of the model that shares none of its code."""

from math import log, log2

import pytest

import ray_eval

QUERY = "is paris the capital of france"


@pytest.fixture(scope="module")
def bits(gpt2, nlp):
    """The self-information of `word` after `before`, from the library's own loss."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(gpt2),
        AutoTokenizer.from_pretrained(gpt2),
    )

    def bits(before, word, kept=slice(None)):
        context, own = tokenizer.encode(before)[kept], tokenizer.encode(word)
        ids = torch.tensor([tokenizer.encode(f"{QUERY}\n") + context + own])
        labels = ids.clone()
        labels[0, : -len(own)] = -100
        with torch.no_grad():
            return model(ids, labels=labels).loss.item() * len(own) / log(2)

    return bits


def highlight(text):
    return ray_eval.highlight(QUERY, text, highlighter={"graph": "none"})


def test_the_weights_are_tf_isf_times_gpt2s_self_information(bits):
    found = highlight("Paris is in France. Paris is big.")
    first, second = bits("", "Paris"), bits("Paris is in France.", " Paris")
    assert found.weights == pytest.approx(
        {
            "paris": (first / 4 + second / 3) * log2(7 / 3) / 2,
            "france": bits("Paris is in", " France") / 4 * log2(7 / 2),
        },
        rel=1e-4,
    )
    assert found.marked == "**Paris** is in France. **Paris** is big."


def test_a_text_longer_than_the_window_is_scored_after_the_query(bits):
    before = "It rains. " * 400 + "We love"
    found = highlight(f"{before} France")
    # The window has 1,023 tokens: the query's 9, and the last 1,014 of the text.
    expected = bits(before, " France", slice(-1013, None)) / 3 * log2(803 / 2)
    assert found.weights == {"france": pytest.approx(expected, rel=1e-4)}
