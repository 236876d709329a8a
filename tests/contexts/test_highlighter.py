"""The recaller, the scorer and the selector, with no language model."""

import re
from math import log, log2

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ray_eval
from ray_eval import InputError
from ray_eval.contexts.highlight import Bounds, case, marked, select, with_marks
from ray_eval.contexts.recaller import find, load_graph, make_recaller
from ray_eval.contexts.weights import phrase, sentences, weigh
from ray_eval.core.generation import Token
from ray_eval.core.sample import Problem

GRANULARITIES = ["word", "sentence", "paragraph", "joint"]


def weighed(text, names, bits=None):
    """Each run of letters is a token, of `bits` in turn or else of one bit."""
    runs = list(re.finditer(r"\w+", text))
    pairs = zip(runs, bits or [1] * len(runs), strict=True)
    tokens = [Token(*run.span(), -count * log(2)) for run, count in pairs]
    return weigh(text, find({phrase(name) for name in names}, text), tokens)


def shown(text, names, granularity, share, bits=None, **options):
    return marked(text, select(text, weighed(text, names, bits), granularity, share, **options))


def test_weights_by_hand():
    found = weighed(
        "Paris is in France. Paris is big.", ["paris", "in france"], [8, 1, 2, 3, 4, 1, 5]
    )
    paris, france = found.entities
    assert (found.words, found.information) == (7, pytest.approx(24))
    assert paris.mentions == ((0, 5), (20, 25))
    assert paris.tf_isf == pytest.approx((0.3056 + 0.4075) / 2, abs=1e-4)
    assert paris.weight == pytest.approx((0.3056 * 8 + 0.4075 * 4) / 2, abs=1e-3)
    assert france.weight == pytest.approx(1 / 4 * log2(7 / 2) * (2 + 3))


def test_mentions_in_one_sentence_share_their_information():
    [rome] = weighed("Rome loves Rome a lot.", ["rome"], [6, 1, 2, 1, 1]).entities
    assert rome.weight == pytest.approx(2 / 5 * log2(5 / 3) * 4)


@pytest.mark.parametrize(
    "parts",
    [
        ["Dr. J. K. Lee met Mr. Wu in St. Paul.", " ", "It cost $3.50 (in U.S. money)."],
        ["They play roles .", "", "There is a leader!", "", "I like it."],
        ['He said "Go."', "  ", '"Why?" she asked.'],
        ["1. A title", "\r\n", "No stop here", "\n\n", "東京。", "", "大阪。"],
    ],
)
def test_sentences(parts):
    text = "".join(parts)
    assert [text[start:end] for start, end in sentences(text)] == parts[::2]


def test_mentions_are_whole_words_in_any_case_and_the_longest_wins():
    text = "NEW YORK's Yorkshire is new. York has 1,537, or 537, Cafe\u0301s and a cafe\u0301."
    found = find({phrase(it) for it in ("new york", "york", "537", "café")}, text)
    assert {name: [text[a:b] for a, b in spans] for name, spans in found.items()} == {
        "new york": ["NEW YORK"],
        "york": ["York"],
        "537": ["537"],
        "café": ["cafe\u0301"],
    }


TEXT = "Ash is up. Elm is up. Oak is up.\nFir is up. No tree here."
TREES = ["ash", "elm", "oak", "fir"]
BITS = [2, 1, 1, 9, 1, 1, 2, 1, 1, 5, 1, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("granularity", "share", "expected"),
    [
        ("word", 0.5, "Ash is up. **Elm** is up. Oak is up.\n**Fir** is up. No tree here."),
        ("word", 0.51, "**Ash** is up. **Elm** is up. Oak is up.\n**Fir** is up. No tree here."),
        ("word", 0, TEXT),
        ("sentence", 0.25, "Ash is up. **Elm is up.** Oak is up.\nFir is up. No tree here."),
        ("paragraph", 0.5, "**Ash is up. Elm is up. Oak is up.**\nFir is up. No tree here."),
    ],
)
def test_the_heaviest_share_of_the_units_that_weigh_anything(granularity, share, expected):
    assert shown(TEXT, TREES, granularity, share, BITS) == expected


def test_joint_promotes_what_is_over_a_third_marked():
    text = "Ash is up. Elm grows. It is tall.\nOak grows. It is old."
    expected = "**Ash** is up. **Elm grows.** It is tall.\n**Oak grows. It is old.**"
    assert shown(text, TREES, "joint", 1) == expected


def test_the_ablations():
    # Ash has the short sentence, Elm the surprise, and Oak enough of both.
    text, bits = "Ash. Elm is so very tall. Oak grows.", [1, 6, 1, 1, 1, 1, 5, 1]

    def chosen(weights, seed=0):
        return shown(text, TREES, "word", 0.3, bits, weights=weights, seed=seed).split("**")[1]

    assert [*map(chosen, ("full", "no_tf_isf", "no_self_information"))] == ["Oak", "Elm", "Ash"]
    assert {chosen("random", seed) for seed in range(20)} == {"Ash", "Elm", "Oak"}


def test_the_dynamic_threshold():
    short, middle, long = (
        weighed("a " * n, [], [bits] * n) for n, bits in ((2, 5), (4, 10), (10, 5))
    )
    bounds = Bounds.over([short, middle, long])
    assert [*map(bounds.threshold, (short, middle, long))] == pytest.approx([0, 0.5, 1])
    assert Bounds((0, 5), (60, 70)).threshold(long) == 0.5
    assert Bounds.over([long]).threshold(long) == 0.5


PIECES = [
    "Ash",
    "elm",
    "Oak tree",
    "**",
    "*",
    " ",
    "  ",
    ". ",
    ".",
    "\n",
    "\r\n",
    "é",
    "\x85",
    "。",
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=40).map("".join)


@settings(max_examples=500)
@given(st.lists(texts, max_size=3), st.sampled_from(GRANULARITIES), st.floats(0, 1))
def test_removing_the_marks_gives_back_every_byte(documents, granularity, share):
    problem = Problem("?", "", "", documents=tuple(documents))
    [text] = case(problem).documents
    spans = select(text, weighed(text, [*TREES, "oak tree"]), granularity, share)
    result = "\n\n".join(with_marks(problem, spans).documents)
    assert result == marked(text, spans)
    edges = [edge for span in spans for edge in span]
    assert edges == sorted(set(edges))
    for edge in edges:
        assert result[edge : edge + 2] == "**"
        result = result[:edge] + result[edge + 2 :]
    assert result.encode() == text.encode()


def test_wiki27k_gives_neighbours_in_both_directions(real_data, nlp):
    graph = load_graph("wiki27k", None, str(real_data))
    near = ("american broadcasting company", "disney channel", "united states of america")
    assert graph.neighbours["ducktales"] == near
    assert "ducktales" in graph.neighbours["disney channel"]
    assert "switzerland" in graph.neighbours["zürich"]
    text = "DuckTales, who he is, ran on Disney Channel. Its theme song is by Mark Mueller."
    found = make_recaller(nlp, graph).mentions("who wrote the theme song of ducktales", text)
    assert list(found) == ["ducktales", "disney channel", "theme song"]


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("When did World War I end?", ["world war i"]),
        ("Who did Will Smith's son marry in the U.S.?", ["will smith", "u s"]),
    ],
)
def test_a_name_keeps_its_stop_words(nlp, query, names):
    text = "Will Smith and John Smith will tell us of World War I, and of the U.S."
    assert list(make_recaller(nlp, load_graph("none", None, None)).mentions(query, text)) == names


def test_a_graph_of_ones_own(tmp_path):
    (triples := tmp_path / "triples").write_bytes(b"\xef\xbb\xbfQ1\tP1\tQ2\r\n\r\nQ2\tP1\tQ2\r\n")
    (labels := tmp_path / "labels").write_text("Q1\tNile\nQ2\tEgypt\tMisr\n")
    assert load_graph(str(triples), str(labels), None).neighbours["nile"] == ("egypt", "misr")
    with pytest.raises(InputError, match="holds ids, not names"):
        load_graph(str(triples), None, None)
    with pytest.raises(InputError, match="line 1: expected a head, a relation and a tail"):
        load_graph(str(labels), None, None)
    with pytest.raises(InputError, match="data pull coft"):
        load_graph("wiki27k", None, str(tmp_path))


SIMULATED = {"scorer": {"model": "m", "engine": "simulated"}, "graph": "none"}


def test_the_public_function(nlp):
    text = "**Note**\r\nThe theme song \ud800 is by TLC."
    bounds = {"words": (0, 8), "information": (0, 1)}
    found = ray_eval.highlight(
        "who sings the theme song", text, bounds=bounds, highlighter=SIMULATED
    )
    assert found.marked == "**Note**\r\nThe **theme song** \ud800 is by TLC."
    assert (found.spans, found.threshold, list(found.weights)) == (((14, 24),), 1, ["theme song"])
    assert ray_eval.highlight("who", "", highlighter=SIMULATED).marked == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"granularity": "sentences"}, "Did you mean 'sentence'"),
        ({"highlighter": "gpt2"}, "expected keys such as 'scorer'"),
        ({"threshold": 50}, "less than or equal to 1"),
        ({"highlighter": {"scoror": "x"}}, "Did you mean 'scorer'"),
        ({"highlighter": SIMULATED | {"nlp": "numpy"}}, "python -m spacy download numpy"),
    ],
)
def test_the_public_function_names_a_mistake(options, message):
    with pytest.raises(InputError, match=message):
        ray_eval.highlight("who", "Text.", **options)
