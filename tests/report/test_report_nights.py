"""A night's report as a team reads it, in Chromium: nothing misleads, and every number leads true.

With RAY_EVAL_TEST_SCREENSHOTS naming a folder, each test leaves pictures of what it saw there.
"""

import csv
import io
import os
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

import ray_eval
from perf.stores import guesser, job_of, scripted_run
from ray_eval.core.cell import CellName
from ray_eval.core.generation import Reply
from tests.support import lm_eval, pages, vlue
from tests.support.pages import exported, found, rows
from tests.support.scripted import night, play, unfinished

GATED = {"gate": "base"}


@pytest.fixture
def opened(browser, request):
    @contextmanager
    def opened(run, view=""):
        with pages.opened(
            browser, run if run.endswith(".html") else f"{run}/report.html", view
        ) as page:
            yield page
            if folder := os.environ.get("RAY_EVAL_TEST_SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{request.node.name}.png")

    return opened


def lines(page, title="History of gsm8k · cot"):
    """The heights of each solid line's points from left to right, and of each dashed line."""
    chart = page.get_by_role("img", name=title, exact=True)
    paths = (it.get_attribute("d")[1:] for it in chart.locator("[aria-label=line] path").all())
    points = [
        [[*map(float, it.split(","))] for it in path.rstrip("Z").split("L")] for path in paths
    ]
    assert all(sorted(own) == own for own in points)
    dashed = chart.locator("g.fixed[stroke-dasharray] line").all()
    return [[-y for _, y in own] for own in points], [
        -float(it.get_attribute("y1")) for it in dashed
    ]


def test_each_training_run_has_a_line_by_step(opened, tmp_path):
    for day in range(1, 5):
        scores = {"base": 50, f"sft-step-{day}00": 82 + day, f"dpo-step-{25 * day}": 59 + day}
        run = night(tmp_path, f"night-{day}", scores, keys=GATED)
    with opened(run, "#at=history") as page:
        (sft, dpo), [base] = lines(page)
        assert [base, *dpo, *sft] == sorted({base, *dpo, *sft})
        assert (len(sft), len(dpo)) == (4, 4)
        expect(page.locator("#history .legend span")).to_have_text(
            ["sft-step-*", "dpo-step-*", "base"]
        )
        expect(page.locator("#history .chart")).to_contain_text("400")
        expect(page.locator("#verdict")).to_have_class("pass")


def test_the_baseline_keeps_its_line_after_many_nights(opened, tmp_path):
    for day in range(11):
        models = {"base": {"wrong": range(10)}}
        models |= {f"m{n}": {"wrong": range(2 * n + day % 2)} for n in range(4)}
        run = play(tmp_path, f"night-{day}", models, rows=20, keys=GATED)
    with opened(run, "#at=history") as page:
        solid, dashed = lines(page)
        assert ([*map(len, solid)], len(dashed)) == ([11] * 4, 1)


def test_a_second_fixed_model_has_a_dashed_line_of_its_own(opened, tmp_path):
    for day, rival in ((1, {}), (2, {"rival": 90}), (3, {"rival": 90})):
        scores = {"base": 50, **rival, f"sft-step-{day}00": 60 + day}
        run = night(tmp_path, f"night-{day}", scores, ["base", *rival], keys=GATED)
        if day == 1:
            night(tmp_path, "trial", {"base": 0, "sft-step-100": 0}, limit=5)
    with opened(run, "#at=history") as page:
        [sft], (base, rival) = lines(page)
        assert base < sft[0] < sft[1] < sft[2] < rival
        expect(page.locator("#history .chart circle")).to_have_count(3)


@pytest.fixture(scope="module")
def suites(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("suites")
    vlue.mirror(data := folder / "data")
    for name in ("aqua", "felm", "race", "gsm8k", "vihos"):
        (data / name).symlink_to(real_data / name)
    tasks = [
        {"benchmarks": ["aqua", "felm", "race_high", "vlue"]},
        {"benchmarks": "gsm8k", "repeats": 4, "limit": 10},
    ]
    guess = guesser(lambda cell: 0.8 if cell.name.model == "base" else 0.5)

    def answer(cell, sample):
        """A bare letter is wrong by AQuA's primary metric, and right by its other one."""
        reply = guess(cell, sample)
        is_curt = cell.name == CellName("m", "aqua", "cot") and int(sample.id) % 2
        return Reply.announcing(sample.gold[1]) if is_curt else reply

    spec = job_of(["base", "m"], tasks) | GATED
    return scripted_run(spec, answer, folder, "r", data=data, limit=40)


def test_every_count_of_flips_leads_to_that_many_samples(opened, suites):
    with opened(suites) as page:
        page.get_by_text("Every metric, with tests").click()
        page.locator("#changes details").get_by_text("Show all").click()
        table = page.locator("#changes table")
        counts = table.evaluate(
            """(table) => {
              const names = [...table.tHead.rows[0].cells].map((it) => it.textContent);
              return [...table.tBodies[0].rows].flatMap((row) => ["gained", "lost"].map((flip) => {
                const cell = row.cells[names.indexOf(flip)];
                cell.querySelector("a")?.click();
                const said = document.querySelector("[role=status] b").textContent;
                const shown = cell.querySelector("a") && parseInt(said);
                return [row.cells[0].textContent, Number(cell.textContent), shown];
              }));
            }"""
        )
        assert [it for it in counts if it[1] != it[2] and it[0] != "vlue"] == []
        assert len(counts) > 80

        lost = {
            it.metric: it.lost
            for it in ray_eval.show(suites).gate.comparisons
            if it.benchmark == "aqua"
        }
        assert lost["choice_accuracy"] < lost["exact_match"]
        row = table.locator("tr", has_text="choice_accuracy")
        row.locator("a[href*='flip=lost']").click()
        expect(found(page)).to_have_text(f"{lost['choice_accuracy']} samples")
        expect(page.locator("select[name=metric]")).to_have_value("choice_accuracy")
        expect(page.locator(".card").first).to_contain_text("choice_accuracy 0")


def test_the_vlue_score_leads_to_vlues_samples(opened, suites):
    tasks = {"viquad", "vinli", "vsmec", "vihos", "niivtb_pos"}
    count = sum(it["benchmark"] in tasks for it in ray_eval.samples(f"{suites}@m"))
    with opened(suites) as page:
        page.locator("#vlue tbody tr").last.get_by_role("link").last.click()
        expect(found(page)).to_have_text(f"{count} samples")
        titles = page.locator(".card h3 span:not(.chip)").all_inner_texts()
        assert {it.partition(" ")[0] for it in titles} <= tasks


@pytest.mark.parametrize(("benchmark", "part"), [("felm", "segments"), ("race_high", "documents")])
def test_a_sample_shows_its_segments_and_its_passage(opened, suites, benchmark, part):
    sample = next(ray_eval.samples(f"{suites}@m", benchmark=benchmark))
    with opened(suites, f"#at=samples&model=m&benchmark={benchmark}&id={sample['id']}") as page:
        assert sample[part]
        for text in sample[part]:
            expect(page.locator(f".card .{part}")).to_contain_text(text)
        page.get_by_label("Search").fill(sample[part][-1][-25:].strip())
        expect(found(page)).to_have_text("1 sample")


def test_repeats_lead_to_the_samples_of_their_own_metrics(opened, suites):
    with opened(suites, "#at=samples&benchmark=gsm8k&flip=lost&metric=maj%404") as page:
        lost = ray_eval.samples(
            f"{suites}@m", against=f"{suites}@base", flip="lost", metric="maj@4"
        )
        expect(found(page)).to_have_text(f"{len(list(lost))} samples")
        expect(page.locator(".card").first).to_contain_text("maj@4 0")
        assert "avg@4" in [row[3] for row in rows(page, "Primary metrics")]


@pytest.fixture(scope="module")
def halved(tmp_path_factory):
    """Half of the replies of every model are cut off, so that the gate passes."""
    cut = {"truncated": range(90)}
    models = {"base": cut | {"A zebra!\nFinal Answer: 0": [99]}, "m": cut, "twin": cut}
    return play(tmp_path_factory.mktemp("halved"), "r", models, rows=200, keys=GATED)


def test_back_gives_the_previous_filter(opened, halved):
    with opened(halved, "#at=samples") as page:
        page.locator("select[name=model]").select_option("m")
        page.locator("select[name=status]").select_option("truncated")
        page.get_by_label("Search").press_sequentially("is 17 plus")
        for count in ("1 sample", "90 samples", "200 samples"):
            expect(found(page)).to_have_text(count)
            page.go_back()
        expect(found(page)).to_have_text("600 samples")
        page.go_forward()
        expect(page.locator("select[name=model]")).to_have_value("m")


def test_the_address_is_the_view(opened, halved):
    def expect_twin(page):
        expect(page.get_by_label("Comparison")).to_have_value("twin against base")
        expect(page.get_by_role("img", name="Changes: twin against base")).to_have_count(1)

    with opened(halved) as page:
        page.get_by_label("Comparison").select_option("twin against base")
        page.locator("#changes .chart circle").click()
        page.locator("#leaderboard td a").first.click()
        page.locator("nav").get_by_text("Changes").click()
        page.reload()
        expect_twin(page)
        address = page.url
    with opened(halved) as page:
        expect(page.get_by_label("Comparison")).to_have_value("m against base")
        page.goto(address)
        expect_twin(page)
        page.go_back()
        expect(page.get_by_label("Comparison")).to_have_value("m against base")
        page.go_forward()
        expect_twin(page)


def test_an_export_keeps_the_warnings(opened, halved):
    with opened(halved, "#at=leaderboard") as page:
        [row] = csv.DictReader(io.StringIO(exported(page, "Primary metrics")))
        assert (row["m"], row["marks"]) == ("55.0", "simulated, custom_data")
        assert "m: 45.0% have no answer, most of them truncated" in row["warnings"]
        for title in ("Primary metrics", "Leaderboard"):
            assert "45.0% have no answer" in exported(page, title, "Markdown")


def test_a_search_finds_the_baselines_words(opened, halved):
    with opened(halved, "#at=samples&model=m") as page:
        page.get_by_label("Search").fill("zebra")
        expect(found(page)).to_have_text("1 sample")
        expect(page.locator(".card h4")).to_have_text(["base", "m"])


def expect_said(page, tone, title, words):
    expect(page.locator("#verdict")).to_have_class(tone)
    expect(page.locator("h1")).to_contain_text(title)
    expect(page.locator("#verdict li", has_text=words).first).to_be_in_viewport(ratio=1)


def test_the_first_screen_tells_of_truncated_replies(opened, halved):
    with opened(halved) as page:
        words = "m/gsm8k/cot: 45% of 200 samples have no answer (90 truncated)"
        expect_said(page, "warning", "against base, with 3 warnings", words)


def test_the_first_screen_tells_of_an_older_checkpoint_that_regressed(opened, tmp_path):
    scores = {"base": 80, "sft-step-100": 50}
    night(tmp_path, "monday", scores, newest=2, keys=GATED)
    run = night(tmp_path, "tuesday", scores | {"sft-step-200": 81}, newest=2, keys=GATED)
    assert ray_eval.show(run).gate.verdict == "pass"
    with opened(run) as page:
        expect_said(page, "warning", "but the earlier sft-step-100 regressed", "not gated again")


def test_the_first_screen_tells_of_a_lone_model_that_fell(opened, tmp_path):
    night(tmp_path, "monday", {"m": 80}, ["m"])
    with opened(night(tmp_path, "tuesday", {"m": 39}, ["m"])) as page:
        words = "exact_match is 39.0, and was 80.0 in the run monday"
        expect_said(page, "regression", "m is worse than before", words)


def test_the_first_screen_tells_of_a_new_max_tokens(opened, tmp_path):
    for run_id, step, most in (("monday", 1, 1024), ("tuesday", 2, 64)):
        keys = GATED | {"sampling": {"max_tokens": most}}
        run = night(tmp_path, run_id, {"base": 80, f"sft-step-{step}": 80}, keys=keys)
    with opened(run) as page:
        words = "changed since the run monday, in 2 cells: max_tokens was 1024 and is 64"
        expect_said(page, "warning", "with 1 warning", words)
        expect(page.locator("#history .chart")).to_contain_text("⚠")


def test_a_partial_report_says_so_and_gives_no_verdict(opened, tmp_path):
    run = unfinished(tmp_path, {"base": {}, "m": {"wrong": range(20)}}, {"base": 60, "m": 40})
    with opened(ray_eval.write_report(run)) as page:
        expect(page.locator("h1")).to_have_text("Partial results, from 100 of 200 samples so far")
        expect(page.locator("#verdict")).to_contain_text("The run is not finished.")
        expect(page.locator("#verdict")).not_to_contain_text("leads")
        expect(page.locator(".drops a")).to_contain_text("20 lost")
        expect(found(page)).to_have_text("100 samples")


def test_a_metric_that_is_better_when_lower_is_worse_when_it_rises(opened, tmp_path):
    tasks = [{"benchmarks": f"lm_eval:{lm_eval.own_tasks(tmp_path / 'tasks')}/echo.yaml"}]
    for step in (1, 2):

        def answer(cell, sample, is_new=step == 2):
            if is_new and cell.name.model != "base":
                return Reply("something else", "stop", flags=("cut_prompt",))
            return Reply(sample.gold, "stop")

        spec = job_of(["base", f"step-{step}"], tasks) | GATED
        run = scripted_run(spec, answer, tmp_path / "store", f"night-{step}")
    with opened(run) as page:
        expect_said(page, "regression", "step-2 is worse", "error_rate (lower is better) 0.0 →")
        expect_said(page, "regression", "step-2 is worse", "and was 0.000 for step-1")
        expect_said(page, "regression", "step-2 is worse", "lost the start of their prompt")
        assert "error_rate (lower is better)" in exported(page, "Primary metrics")
        page.locator(".drops a").first.click()
        expect(page.locator(".card .chip").first).to_have_text("lost")
        page.go_back()
        page.locator("nav").get_by_text("Verdict").click()


def test_a_program_is_shown_with_why_it_failed(opened, tmp_path, real_data):
    def answer(cell, sample):
        right = cell.benchmark.scorer.format_gold(sample)
        return Reply(
            right if cell.name.model == "base" else "```python\nimport nothing\n```", "stop"
        )

    spec = job_of(["base", "m"], [{"benchmarks": "mbpp"}])
    with opened(scripted_run(spec, answer, tmp_path, "r", data=real_data, limit=2)) as page:
        page.locator("nav").get_by_text("Samples").click()
        expect(page.locator(".card").first).to_contain_text("No module named 'nothing'")
        expect(page.locator(".card .chip").first).to_have_text("lost")
