"""What a job's contexts make of its data, before any cluster is needed."""

from dataclasses import replace

import pytest

from ray_eval import InputError
from ray_eval.analysis.derived import highlighting_gains
from ray_eval.config.reading import read_job
from ray_eval.core.cell import Grade, Status
from ray_eval.plan.models import Capacity, place_model, resolve_model
from ray_eval.plan.tasks import load_tasks, plan_model
from tests.support.jobs import simulated, write_json_lines

RATIOS = [0, 0.2, 0.4, 0.6, 0.8]


def read(benchmark, contexts=None, methods=None, **keys):
    task = {"benchmarks": [benchmark], "contexts": contexts, "methods": methods}
    return read_job({"models": simulated(), "tasks": task, **keys})


def views(data, *task, limit=None, **keys):
    return [task.view for task in load_tasks(read(*task, **keys), str(data), limit)]


def cells(data, *task, **keys):
    job = read(*task, **keys)
    model = place_model(resolve_model(job.models[0]), Capacity(()), None)
    return plan_model(job, model, load_tasks(job, str(data), None)).cells


@pytest.fixture
def ranked(tmp_path):
    """30 questions, each with ten passages, of which every other is relevant."""
    passages = [f"{'gold' if rank % 2 else 'noise'} {rank}" for rank in range(10)]
    rows = ({"question": f"q{n}", "answers": ["gold"], "passages": passages} for n in range(30))
    return write_json_lines(tmp_path / "ranked.jsonl", rows)


@pytest.mark.parametrize(
    ("name", "split", "each", "all_five"),
    [
        ("nq", None, [57, 87, 139, 193, 309], 29),
        ("triviaqa", None, [158, 191, 234, 280, 321], 68),
        ("webq", None, [41, 50, 59, 103, 193], 16),
        ("nq", "activerag", [17, 36, 64, 104, 114], 0),
        ("triviaqa", "activerag", [64, 64, 78, 80, 64], 0),
    ],
)
def test_the_questions_that_fill_each_ratio(real_data, name, split, each, all_five):
    task = {"name": name, "split": split}, {"noise": RATIOS}
    apart = views(real_data, *task, same_questions=False)
    assert [(len(it.samples), len(it.excluded)) for it in apart] == [(n, 500 - n) for n in each]
    assert ["few_questions" in it.marks for it in apart] == [n < 100 for n in each]
    if not all_five:
        with pytest.raises(InputError, match=r"0 of the 500 questions.*same_questions: false"):
            views(real_data, *task)
        return
    sweep = views(real_data, *task)
    [ids] = {tuple(sample.id for sample in view.samples) for view in sweep}
    assert len(ids) == all_five
    assert sweep[0].warning.startswith(f"{all_five} of the 500 questions")


def test_noise_takes_the_best_of_each_kind_and_shuffles_for_each_question(ranked):
    def orders(**options):
        [view] = views(ranked, "nq", {"noise": 0.4, "seed": options.pop("seed", 0)}, **options)
        return {sample.id: sample.problem.documents for sample in view.samples}

    found = orders()
    assert {frozenset(order) for order in found.values()} == {
        frozenset({"gold 1", "gold 3", "gold 5", "noise 0", "noise 2"})
    }
    assert len(set(found.values())) > 20
    assert orders(limit=3).items() < found.items()
    assert orders(seed=1) != found
    # Stored replies are found by their prompts, so the order must stay what it is.
    assert found["0"] == ("gold 3", "gold 5", "gold 1", "noise 2", "noise 0")


def test_the_results_say_which_documents_were_used(real_data, ranked):
    def said(data, *task):
        [(cell, items)] = cells(data, *task)
        shown = len(items[0].sample.problem.documents)
        return cell.name.benchmark, cell.name.context, cell.documents, len(items), shown

    assert said(real_data, "webq") == ("webq", "", "closed-book", 2032, 0)
    assert said(real_data, "webq", {"k": 3}) == ("webq", "k=3", "personarag", 500, 3)
    assert said(ranked, "nq") == ("nq", "k=5", "ranked.jsonl", 30, 5)


def test_bm25_over_a_corpus(tmp_path):
    (corpus := tmp_path / "wiki.tsv").write_text(
        "id\ttext\ttitle\n"
        "1\tBees make honey.\tBee\n"
        "2\tA river is a stream of water, and it may be long or short.\tRiver\n"
        "3\tIt is the longest river.\tNile\n"
        "4\tThe Nile is a river in Egypt.\tEgypt\n"
    )
    rows = [{"question": "which river is the longest", "answer": "Nile"}]
    data = write_json_lines(tmp_path / "questions", [*rows, {"question": "is it", "answer": "no"}])
    best, mixed = views(data, {"name": "nq", "corpus": str(corpus)}, [{}, {"noise": 0.5, "k": 2}])
    titles = [[text.split()[0] for text in it.problem.documents] for it in best.samples]
    assert titles == [["Nile", "River", "Egypt"], []]
    assert (best.label, best.dataset.documents) == ("nq(corpus=wiki.tsv)", "BM25 over wiki.tsv")
    # A title is not searched for the answer.
    assert {text.split()[0] for text in mixed.samples[0].problem.documents} == {"Egypt", "Nile"}
    assert len(mixed.excluded) == 1


def test_lists_of_values_stand_for_their_combinations(ranked):
    sweep = {"noise": [0, "0.20"], "k": 5, "highlight": ["none", "joint"], "threshold": 0.5}
    assert [view.context.label for view in views(ranked, "nq", [sweep, "none", {"noise": 0}])] == [
        "noise=0",
        "noise=0, highlight=joint, threshold=0.5",
        "noise=0.2",
        "noise=0.2, highlight=joint, threshold=0.5",
        "k=5",
    ]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (("nq", {"noise": 40}), "less than or equal to 1, not 40"),
        (("nq", {"noise": 0.3}), "1.5 of 5 documents"),
        (("nq", {"noise": 0, "min_words": 1500}), "0 of the 500 questions"),
        (("nq", {"k": 20}), "more than 10 passages"),
        (("nq", {"highlight": "words"}), "Did you mean 'word'"),
        (("nq", {"weights": "random"}), "Add `highlight: word`"),
        (({"name": "nq", "split": "test"}, {"noise": 0}), "has no passages"),
        (("felm", {"noise": 0}), "no retrieved passages"),
        (("demo", {"highlight": "word"}), "no documents to highlight"),
        (({"name": "demo", "corpus": "x"},), "retrieves nothing"),
        (("nq", None, "chain_of_note"), "needs documents, and nq has none. Add a context"),
        (("demo", None, {"name": "self_consistency", "method": "ralm"}), "needs documents"),
    ],
)
def test_a_context_that_cannot_apply_is_refused(real_data, task, message):
    with pytest.raises(InputError, match=message):
        views(real_data, *task)


def test_the_seeds_of_a_random_ablation_share_one_baseline(ranked):
    planned = cells(
        ranked, "nq", {"highlight": ["none", "word"], "weights": "random", "seed": [1, 2]}
    )
    assert [(cell.name.context[:11], cell.unmarked) for cell, _ in planned] == [
        ("k=5", None),
        ("k=5, seed=1", "k=5"),
        ("k=5, seed=2", "k=5"),
    ]


def test_sampling_is_off_protocol(ranked):
    def marked(*task, **keys):
        return "off_protocol" in cells(ranked, *task, **keys)[0][0].marks

    assert not marked("nq", sampling={"temperature": 0})
    assert marked("nq", sampling={"temperature": 0.1})
    assert marked("nq", None, "self_consistency")


def test_the_gain_from_highlighting_is_paired(ranked):
    def graded(cell, items, spread):
        # Highlighting adds 0.1 or 0.2 to each question, however widely they differ.
        gain = 0.1 * bool(cell.name.context.endswith("word"))
        scores = [{"f1": n * spread + gain * (1 + n % 2)} for n in range(len(items))]
        pairs = zip(items, scores, strict=True)
        return cell, [(item.sample, Grade(Status.OK, scores=it)) for item, it in pairs]

    planned = cells(
        ranked, "nq", [{"highlight": ["none", "word"]}, {"noise": 0, "highlight": "word"}]
    )
    [gain], [alike] = (
        highlighting_gains([graded(*pair, spread) for pair in planned]) for spread in (0.02, 0)
    )
    assert (gain.context, gain.metric, gain.primary) == ("k=5, highlight=word", "f1_gain", False)
    assert 0 < gain.ci_low < gain.value == pytest.approx(0.15)
    assert (gain.ci_low, gain.ci_high) == pytest.approx((alike.ci_low, alike.ci_high))

    (plain, before), (marked, after) = (graded(*pair, 0.02) for pair in planned[:2])
    [fewer] = highlighting_gains([(plain, before[1::2]), (marked, after)])
    assert (fewer.value, fewer.n) == (pytest.approx(0.2), len(after) // 2)
    assert "limited" in fewer.marks
    shorter = replace(plain, sampling=replace(plain.sampling, max_tokens=5))
    assert list(highlighting_gains([(shorter, before), (marked, after)])) == []


def test_evidence_that_only_the_marked_prompt_shows_gives_no_gain(real_data):
    planned = cells(real_data, "felm", {"highlight": ["none", "word"]}, ["direct", "ralm"])
    grade = Grade(Status.OK, scores={"tp": 1, "fp": 1, "fn": 0})
    graded = [(cell, [(item.sample, grade) for item in items]) for cell, items in planned]
    assert {gain.method for gain in highlighting_gains(graded)} == {"ralm"}
