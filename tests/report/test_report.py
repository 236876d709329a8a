"""`report.html` in real Chromium. `opened` fails on any console message or network request."""

import csv
import io
import json
import math
import shlex
import shutil
import unicodedata
from itertools import combinations
from pathlib import Path

import pytest
from playwright.sync_api import expect

import ray_eval
from perf.stores import guesser, job_of, scripted_run
from ray_eval.core.generation import Logprobs, Reply, Token
from ray_eval.engines.base import OverWindowError
from ray_eval.engines.simulated import Simulated
from tests.support import lm_eval, vlue
from tests.support.jobs import ROOT, command
from tests.support.own import definition
from tests.support.pages import exported, found, opened, rows
from tests.support.scripted import play

HOSTILE = '</script><script>alert(1)</script><!-- <img src="http://127.0.0.1:9/x" onerror=alert(2)>'
FOREIGN = "Đà Nẵng rất đẹp. 答案是十八。"
NAME = '=cmd|<b>&"x'
MODELS = {
    "base": {"wrong": range(20)},
    "twin": {"wrong": range(1, 21)},
    NAME: {"wrong": range(20), "truncated": range(30, 60), HOSTILE: [70], FOREIGN: [71]},
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return ray_eval.write_report(play(tmp_path_factory.mktemp("report"), "r", MODELS, rows=200))


@pytest.fixture
def page(browser, file):
    with opened(browser, file) as page:
        yield page


def test_the_first_screen_says_what_got_worse_and_leads_to_the_samples(page):
    expect(page.locator("h1")).to_have_text(f"{NAME} is worse than base")
    drop = page.locator(".drops a")
    expect(drop).to_be_in_viewport()
    expect(drop).to_contain_text("90.0 → 74.0; 32 lost, 0 gained, mostly truncated")
    expect(page.locator("#verdict")).to_contain_text("simulated")
    drop.click()
    expect(found(page)).to_have_text("32 samples")
    expect(page.locator(".card").first).to_be_in_viewport()
    expect(page.locator(".card").first.locator("h4")).to_have_text(["base", f"{NAME}truncated"])


def test_the_leaderboard_shows_ties_and_the_statuses_a_warning(page):
    assert [(row[0], row[1], row[2], row[4]) for row in rows(page, "Leaderboard")] == [
        ("1–2", "base", "90.0", "twin"),
        ("1–2", "twin", "90.0", "base"),
        ("3", NAME, "74.0", ""),
    ]
    expect(page.locator("#leaderboard td.number.strong")).to_have_count(2)
    expect(page.locator(".callout li")).to_have_text(
        [f"{NAME} · gsm8k · cot: 15.0% have no answer, most of them truncated"]
    )


def test_charts_are_drawn_from_the_figures(page):
    board = page.locator("#leaderboard .chart circle")
    base, twin, worse = (it.bounding_box()["x"] for it in board.all())
    assert worse < base == twin
    expect(page.locator("#changes .chart circle")).to_have_attribute("fill", "var(--bad)")
    page.get_by_label("Comparison").select_option("twin against base")
    expect(page.locator("#changes .chart circle")).to_have_attribute("fill", "var(--quiet)")
    expect(page.locator("#cost .chart circle")).to_have_count(6)
    page.locator("#statuses .chart rect").last.click()
    expect(found(page)).to_have_text("30 samples")


def test_filters_are_in_the_address_and_survive_being_shared(browser, file, page):
    expect(found(page)).to_have_text("600 samples")
    page.locator("select[name=model]").select_option("twin")
    page.locator("select[name=flip]").select_option("any")
    expect(found(page)).to_have_text("2 samples")
    page.locator("select[name=beside]").select_option(NAME)
    page.get_by_label("Search").fill("IS 20 PLUS")
    expect(found(page)).to_have_text("1 sample")
    with opened(browser, file, "#" + page.url.partition("#")[2]) as shared:
        expect(shared.locator(".card h4")).to_have_text([NAME, "twin"])
        expect(shared.locator(".card")).to_be_in_viewport()
        expect(shared.get_by_label("Search")).to_have_value("IS 20 PLUS")
        shared.get_by_role("link", name="Clear").click()
        expect(found(shared)).to_have_text("600 samples")
        shared.go_back()
        expect(found(shared)).to_have_text("1 sample")
    with opened(browser, file, "#at=%3C&model=gone&status=%00&gold=[&beside=x") as stale:
        expect(found(stale)).to_have_text("0 samples")


def test_it_works_by_keyboard(page):
    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("(it) => document.activeElement.matches(it)", selector):
                return
        pytest.fail(f"{selector} cannot be reached")

    tab_to(".drops a")
    page.keyboard.press("Enter")
    expect(page.locator("#samples-title")).to_be_focused()
    tab_to("select[name=status]")
    page.keyboard.type("trunc")
    expect(found(page)).to_have_text("30 samples")
    tab_to("summary")
    page.keyboard.press("Enter")
    expect(page.locator(".call")).to_contain_text("What is 30 plus 1?")


def test_a_models_text_stays_text_and_is_legible(page):
    page.get_by_label("Search").fill("<script>")
    expect(page.locator(".passage").last).to_have_text(HOSTILE)
    assert page.locator("main script, main img").count() == 0

    page.get_by_label("Search").fill(unicodedata.normalize("NFD", "đà nẵng"))
    expect(page.locator(".passage").last).to_have_text(FOREIGN)
    # A character that no font has is drawn as the same box as any other.
    pictures = page.locator(".passage").last.evaluate(
        """(passage, characters) => [...characters].map((character) => {
          const pen = new OffscreenCanvas(24, 24).getContext("2d");
          pen.font = getComputedStyle(passage).font;
          pen.fillText(character, 2, 18);
          return pen.getImageData(0, 0, 24, 24).data.join();
        })""",
        "ẵấẹ答案\U0010fffd",
    )
    assert len(set(pictures)) == 6


def test_tables_export_and_no_name_becomes_a_formula(page):
    table = list(csv.DictReader(io.StringIO(exported(page, "Leaderboard"))))
    assert [(row["model"], row["mean"]) for row in table][1:] == [
        ("twin", "90.0"),
        (f"'{NAME}", "74.0"),
    ]
    assert '| 3 | =cmd\\|\\<b\\>\\&"x | 74.0 |' in exported(page, "Leaderboard", "Markdown")


@pytest.fixture(scope="module")
def suites(real_data, tmp_path_factory):
    """Two nights of a job with every suite."""
    folder = tmp_path_factory.mktemp("suites")
    vlue.mirror(data := folder / "data")
    for name in ("aqua", "felm", "nq", "vihos"):
        (data / name).symlink_to(real_data / name)
    subsets = [list(it) for size in range(5) for it in combinations(range(1, 5), size)]
    tasks = [
        {
            "benchmarks": "aqua",
            "methods": ["cot", *({"name": "comat", "steps": it} for it in subsets)],
        },
        {"benchmarks": ["felm", "vlue"]},
        {"benchmarks": "nq", "contexts": {"noise": [0.4, 0.6, 0.8]}},
    ]
    answer = guesser(lambda cell: 0.7)
    for run_id, step in (("monday", "step-1"), ("tuesday", "step-2")):
        run = scripted_run(
            job_of(["base", step], tasks), answer, folder, run_id, data=data, limit=30
        )
    return ray_eval.write_report(run)


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_each_suite_has_its_pictures_and_they_fit(browser, suites, width, scheme):
    with opened(browser, suites, width=width, color_scheme=scheme) as page:
        for label, marks, count in [
            ("Methods of base · aqua", "circle", 17),
            ("Shapley values of base · aqua", "rect", 4),
            ("Noise curves of base · nq · direct", "circle", 3),
            ("FELM of base", "circle", 3),
            ("History of aqua · cot", "circle", 2),
        ]:
            expect(page.get_by_role("img", name=label, exact=True).locator(marks)).to_have_count(
                count
            )
        score = next(
            it for it in ray_eval.show(Path(suites).parent).results if it.benchmark == "vlue"
        )
        assert rows(page, "VLUE")[0][-1].removeprefix("⚠ ") == f"{100 * score.value:.1f}"
        page.evaluate("document.querySelectorAll('details').forEach((it) => (it.open = true))")
        expect(page.locator("pre")).to_contain_text("steps:")
        assert page.evaluate("document.documentElement.scrollWidth") == width


def followed_squares(page):
    """The counts in a confusion matrix, each of which must lead to that many samples."""
    squares = page.locator("#confusion .chart [aria-label=text] a")
    squares.first.wait_for()
    counts = [
        int(it.locator("text").evaluate("(it) => it.firstChild.data")) for it in squares.all()
    ]
    for square, count in zip(squares.all(), counts, strict=True):
        square.click()
        expect(found(page)).to_have_text(f"{count} sample{'s' * (count > 1)}")
    return counts


@pytest.mark.parametrize("benchmark", ["vinli", "vsmec"])
def test_a_square_of_a_confusion_matrix_leads_to_its_samples(browser, suites, benchmark):
    with opened(browser, suites) as page:
        page.locator("select[name=cell]").select_option(f"base · {benchmark} · direct")
        counts = followed_squares(page)
        run = f"{Path(suites).parent}@base"
        assert sum(counts) == len(list(ray_eval.samples(run, benchmark=benchmark)))


def test_offensive_spans_are_marked_in_place(browser, tmp_path):
    (tmp_path / "vihos.csv").write_text('content,index_spans\n🙁🙁 đồ ngốc này,"[6, 7, 8, 9]"\n')
    job, said = job_of(["m"], [{"benchmarks": "vihos"}]), Reply('Final Answer: ["đồ"]', "stop")
    run = scripted_run(job, lambda *_: said, tmp_path, "r", data=tmp_path / "vihos.csv")
    with opened(browser, ray_eval.write_report(run)) as page:
        expect(page.locator(".card mark")).to_have_text(["ngốc", "đồ"])
        expect(page.locator("h1")).to_have_text("No baseline to compare with")


def own_report(folder, cases, scorer, method="direct", job=None, **keys):
    """Each case is a question, its gold, and the reply or the final answer in it."""
    rows = [{"question": question, "answer": gold} for question, gold, _ in cases]
    task = {"benchmarks": [definition(folder, rows, scorer=scorer, **keys)], "methods": [method]}

    def answer(cell, sample):
        said = cases[int(sample.id)][2]
        return said if isinstance(said, Reply) else Reply.announcing(said)

    run = scripted_run(job_of(["m"], [task]) | (job or {}), answer, folder / "store", "r")
    return ray_eval.write_report(run)


@pytest.mark.parametrize(
    ("scorer", "cases"),
    [
        ("labels", [("Q", "[a]", "[a]"), ("R", "[a]", "b" * 60), ("S", "b" * 60, "b" * 60)]),
        ({"name": "labels", "several": True}, [("Q", ["a", "b"], "b, c"), ("R", ["c"], "c")]),
        ("tags", [("Ann left", "N V", "\n1. Ann N\n2. left N"), ("Go", "V", "\n1. Go V")]),
    ],
)
def test_own_labels_have_a_confusion_matrix_that_is_not_vlues(browser, tmp_path, scorer, cases):
    with opened(browser, own_report(tmp_path, cases, scorer), width=360) as page:
        expect(page.locator("#confusion h2")).to_have_text("Confusion")
        expect(page.get_by_text("VLUE")).to_have_count(0)
        assert followed_squares(page) == [1, 1, 1]


def test_own_spans_are_marked_in_place(browser, tmp_path):
    cases = [
        ("🙁 Ann left Rome", ["Ann", "Rome"], '["left"]'),
        ("Nobody", [], "[]"),
        ("so " * 7000 + "Ann" + " on" * 10, ["Ann"], '["Ann"]'),
    ]
    with opened(browser, own_report(tmp_path, cases, "spans")) as page:
        expect(page.locator(".card mark")).to_have_text(["Ann", "Rome", "left"])
        expect(page.locator(".card > p:has(b)")).to_have_text(
            ["Gold as marked above", "Gold no span", "Gold too long to be marked here"]
        )
        expect(page.locator("main")).not_to_contain_text("offensive")


def test_own_tags_are_shown_with_their_words(browser, tmp_path):
    cases = [("Ann left <b>", "N V X", "\n1. Ann N\n2. left N\n3. <b> X")]
    with opened(browser, own_report(tmp_path, cases, "tags")) as page:
        expect(page.locator(".reply p.text")).to_have_text("Answer Ann/N left/N (V) <b>/X")
        expect(page.locator(".card mark")).to_have_text(["left/N (V)"])


def test_a_perplexity_changes_by_a_share_and_is_in_no_mean(browser, tmp_path, monkeypatch):
    async def likelihoods(engine, prompt):
        # Each text has four words, so the perplexities are 200 and 220.
        return Reply.of_likelihoods(
            [(-4 * math.log({"a": 200, "b": 220}[engine._model]), False)], 1
        )

    monkeypatch.setattr(Simulated, "likelihoods", likelihoods)
    pages = 'output_type: loglikelihood_rolling\ndoc_to_text: ""\ndoc_to_target: text'
    tasks = lm_eval.own_tasks(tmp_path / "tasks", pages=pages)
    job = lm_eval.job_of(f"lm_eval:{tasks}/pages.yaml", models=("a", "b"), gate="a")
    run = ray_eval.run(job, store=tmp_path / "store", local=True).run
    with opened(browser, f"{run}/report.html") as page:
        expect(page.get_by_role("img", name="Changes: b against a")).to_contain_text("+10.0%")
        expect(page.get_by_text("220.000").first).to_be_visible()
        expect(page.locator("body")).not_to_contain_text("leads with")
        expect(page.locator(".card").first).to_contain_text("log-likelihood: -21.1933")


def test_a_weighed_choice_shows_its_total_log_likelihood(browser, tmp_path, monkeypatch):
    weights = {" no": [-0.639228, -1.5], " yes": [-0.25]}

    async def logprobs(engine, prefix, text, whole):
        if "Long" in prefix:
            raise OverWindowError
        return Logprobs([Token(1, 2, it) for it in ([] if "Empty" in prefix else weights[text])], 3)

    monkeypatch.setattr(Simulated, "logprobs", logprobs)
    mine = definition(tmp_path, "question,answer\nQ,yes\nLong,no\nEmpty,no\n", scorer="labels")
    job = job_of(["m"], [{"benchmarks": [mine], "methods": ["loglikelihood"]}])
    run = ray_eval.run(job, store=tmp_path / "store", local=True).run
    with opened(browser, f"{run}/report.html") as page:
        for summary in page.locator(".card summary").all():
            summary.click()
        expect(page.locator(".call")).to_have_count(6)
        card = page.locator(".card", has_text="id 0")
        expect(card.locator(".call")).to_contain_text(
            ["no log-likelihood -2.1392", "yes log-likelihood -0.2500"], use_inner_text=True
        )
        expect(page.locator(".card", has_text="id 1")).to_contain_text("reply (too_long)")
        expect(page.locator(".card", has_text="id 2")).to_contain_text("has no tokens")
        expect(page.locator(".passage", has_text="[")).to_have_count(0)


def test_a_judged_reply_is_shown_once(browser, tmp_path):
    cases = [("Write a poem.", "", Reply("Roses are red.\n", "stop"))]
    scorer = {"name": "judge", "rubric": "It rhymes."}
    job = {"judge": {"model": "j", "engine": "simulated"}}
    with opened(browser, own_report(tmp_path, cases, scorer, "verbatim", job, gold=None)) as page:
        expect(page.locator(".card").get_by_text("Roses are red.")).to_have_count(1)
        expect(page.locator(".card")).not_to_contain_text("Gold")


def test_what_is_left_out_is_one_command_away(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("ray_eval.report.html.contents.BYTES", 40_000)
    base = play(tmp_path, "monday", {"m": {}}, rows=300)
    run = play(tmp_path, "tuesday", {"m": {"wrong": range(150)}}, rows=300)
    file = ray_eval.write_report(run, baseline=base, output=tmp_path / "out.html")
    with opened(browser, file) as page:
        expect(page.locator("h1")).to_have_text("m is worse than m in run monday")
        expect(page.locator("#samples > .note")).to_contain_text("of the run's 300 samples")
        page.locator(".drops a").click()
        expect(page.locator("[role=status]")).to_contain_text("of the 150 that pass the filters")
        expect(page.locator(".card").first.locator("h4")).to_have_text(["m in monday", "m"])
        words = shlex.split(page.locator("[role=status] code").inner_text())
    assert len(json.loads(command(*words[1:], "--json").stdout)) == 150


def test_a_run_in_which_everything_failed_and_those_of_earlier_releases(browser, tmp_path):
    failed = play(tmp_path, "r", {"base": {}, "m": {"error": range(9)}}, rows=9)
    with opened(browser, ray_eval.write_report(failed)) as page:
        expect(page.locator("h1")).to_have_text("No telling whether anything got worse than base")
    stores = shutil.copytree(ROOT / "tests/stores", tmp_path / "stores")
    for metrics in stores.glob("*/runs/*/metrics.json"):
        with opened(browser, ray_eval.write_report(metrics.parent)) as page:
            count = sum(it.total for it in ray_eval.status(metrics.parent).models)
            expect(found(page)).to_have_text(f"{count} samples")


def test_a_lone_models_methods_are_set_against_each_other(browser, tmp_path):
    models = {("m", "cot"): {"wrong": range(12)}}
    run = play(tmp_path, "r", models, rows=40, methods=["direct", "cot"])
    with opened(browser, ray_eval.write_report(run)) as page:
        expect(page.locator("h1")).to_have_text("direct beats cot on gsm8k")
        expect(page.locator("#changes h3")).to_have_text("cot against direct")
        page.get_by_text("Every metric, with tests").click()
        page.locator("#changes table").get_by_role("link", name="100.0").click()
        expect(page.locator("select[name=method]")).to_have_value("direct")
        page.locator(".drops a").click()
        for section in ("Leaderboard", "Samples"):
            page.locator("nav").get_by_text(section).click()
        expect(found(page)).to_have_text("12 samples")
        expect(page.locator(".card").first.locator("h4")).to_have_text(["m · direct", "m · cot"])


def test_a_higher_mean_over_fewer_samples_crowns_nobody(browser, tmp_path):
    models = {"base": {"wrong": range(50)}, "m": {"error": range(50), "wrong": range(50, 70)}}
    with opened(browser, ray_eval.write_report(play(tmp_path, "r", models, rows=100))) as page:
        expect(page.locator("h1")).to_have_text("m is worse than base")
        expect(page.locator("#verdict")).not_to_contain_text("leads")
        assert [row[:3] for row in rows(page, "Leaderboard")] == [
            ["1", "base", "50.0"],
            ["2", "m", "60.0"],
        ]
