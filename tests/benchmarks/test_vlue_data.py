"""VLUE's files, in every form that users have, and the figures that real ones must give."""

import hashlib
import json
import os
import re
import shutil
from collections import Counter

import pandas as pd
import pytest

import ray_eval
from ray_eval import InputError
from ray_eval.benchmarks import BENCHMARKS
from ray_eval.config.reading import read_job
from ray_eval.data.load import load
from ray_eval.plan.tasks import load_tasks
from tests.support import vlue
from tests.support.jobs import ROOT, command, counts, write_json_lines
from tests.support.servers import http_server
from tests.support.vlue import write, write_workbook


@pytest.fixture
def mirror(tmp_path):
    return vlue.mirror(tmp_path / "mirror")


def loaded(name, data, split=None):
    return load(BENCHMARKS[name], split, str(data))


def scored(name, rows, data, tmp_path):
    """`rows` are a file, or its rows."""
    path = write_json_lines(tmp_path / "out.jsonl", rows) if isinstance(rows, list) else rows
    results = ray_eval.score(name, path, data=data).results
    return {it.metric: it for it in results if it.subset == "all"}


def values(results, *metrics):
    return tuple(round(results[metric].value, 6) for metric in metrics)


@pytest.mark.parametrize(
    ("name", "rows"), [("vihos", 1106), ("xquad_vi", 1190), ("ud_vtb_pos", 800)]
)
def test_gold_replies_score_full_marks(real_data, tmp_path, name, rows):
    dataset = loaded(name, real_data)
    replies = [
        {"output": f"Đáp án: {dataset.benchmark.scorer.format_gold(it)}"} for it in dataset.samples
    ]
    for metric, result in scored(name, replies, real_data, tmp_path).items():
        flags = {"bad_gold": 1} if name == "vihos" else {}
        assert (counts(result), result.marks, result.flags) == ({"ok": rows}, (), flags)
        assert result.value >= 0.999 or metric.startswith("floor_")


def test_the_open_data_has_its_documented_counts(real_data):
    hate = [loaded("vihos", real_data, split) for split in ("train", "dev", "test")]
    assert [len(it.samples) for it in hate] == [8844, 1106, 1106]
    assert [sum(it.subset == "clean" for it in split.samples) for split in hate] == [4552, 569, 575]
    tagged = [loaded("ud_vtb_pos", real_data, split) for split in ("train", "test")]
    tags = [Counter(tag for it in split.samples for tag in it.gold) for split in tagged]
    assert [it.total() for it in tags] == [20215, 11692]
    assert (len(tags[1]), tags[1]["NOUN"]) == (17, 3029)
    assert all(it.is_reference for it in hate + tagged)
    assert len({it.cluster for it in loaded("xquad_vi", real_data).samples}) == 240


@pytest.mark.parametrize(
    ("share", "figures"),
    [(0, (0.703169, 0.519892)), (1, (0.119540, 0.216477)), (0.5, (0.378228, 0.154778))],
)
def test_vihos_constant_predictors(real_data, tmp_path, share, figures):
    lengths = [len(it.problem.question) for it in loaded("vihos", real_data).samples]
    rows = [{"prediction": [*range(int(length * share))]} for length in lengths]
    results = scored("vihos", rows, real_data, tmp_path)
    assert values(results, "macro_f1", "f1") == figures
    assert values(results, "floor_macro_f1", "floor_f1") == (0.703169, 0.519892)


@pytest.mark.parametrize(
    ("name", "figures"), [("original*", (0.689501, 0.830720)), ("bert*", (0.540580, 0.728199))]
)
def test_published_toxic_spans(reference, tmp_path, name, figures):
    folder = reference / "vlue/toxic_spans"
    results = scored("vihos", *folder.glob(name), folder / "tsd_test.csv", tmp_path)
    assert values(results, "f1", "macro_f1") == figures
    assert (results["f1"].n, results["f1"].marks) == (2000, ("custom_data",))


def test_the_release_of_niivtb_is_refused_and_its_trees_are_read(real_data, tmp_path):
    with pytest.raises(InputError, match=r"has no words.*merge\.py"):
        loaded("niivtb_pos", real_data)
    # A checkout after the merge, with a made-up word for each that is withheld.
    release = real_data / "niivtb/annotations-only/NIIVTB-1"
    (tmp_path / "treebank").mkdir()
    shutil.copytree(release, tmp_path / "treebank/NIIVTB-1", copy_function=shutil.copyfile)
    for file in release.rglob("*.prd"):
        text = re.sub(r"\d+_SYLLABLE_WORD", "một_từ", file.read_bytes().decode())
        write(tmp_path / "treebank/NIIVTB-1-Finished" / file.relative_to(release), text)
    dev, test = (loaded("niivtb_pos", tmp_path, split) for split in ("dev", "test"))
    # Two more words of dev are tagged NONE.
    assert (len(dev.samples), sum(len(it.gold) for it in dev.samples)) == (1001, 23502)
    tags = Counter(tag for it in test.samples for tag in it.gold)
    assert (len(test.samples), tags.total(), len(tags)) == (1000, 23451, 34)
    assert (tags["VN"], tags["NA"], tags["Vcp"], test.marks) == (3, 4, 12, ("unverified_data",))


def test_every_layout_of_a_tree_reads_the_same(tmp_path):
    tree = vlue.TREE.format(name="đen", number=9)
    indented = tree[1:-1].replace(" (", "\r\n\t(")
    layouts = [
        f"\ufeff{tree}\r\n{tree}\r\n",
        f"{tree[:-2]}\n{tree}))\n",
        f"<s>\r\n{indented[:-1]}\r\n</s>\r\n<s id=2>\r\n{indented.replace('o_đ', 'o đ')}\r\n</s>",
        f"{indented}\n\n{indented}".replace("LBRK08RBRK", "(08)"),
        f"{tree}\n{tree}".replace("(LBRK LBRK)", "(LBRK ()").replace("(RBRK RBRK)", "(RBRK ))"),
    ]
    for layout in layouts:
        samples = loaded("niivtb_pos", write(tmp_path / "a.prd", layout)).samples
        assert [(it.id, it.problem.question, it.gold) for it in samples] == [
            (
                f"a/{number}",
                "1. Con\n2. mèo đen\n3. ngủ\n4. (\n5. (08)9\n6. )\n7. .",
                ["Nc", "Nn", "Vv", "LBRK", "Num", "RBRK", "PU"],
            )
            for number in range(2)
        ]


@pytest.mark.parametrize("folder", ["", "niivtb", "niivtb/NIIVTB-1-Finished/Test"])
def test_trees_are_found_from_any_folder_above_them_and_never_in_another_split(mirror, folder):
    assert loaded("niivtb_pos", mirror / folder).ids == tuple(f"Test_1/{n}" for n in range(6))
    with pytest.raises(InputError, match="has no niivtb/NIIVTB-1-Finished/Dev"):
        loaded("niivtb_pos", mirror / folder, "dev")


def hub_rows():
    return [
        {"id": it["id"], "context": paragraph["context"], "question": it["question"]}
        | {"is_impossible": it["is_impossible"], "answers": None}
        | ({"answers": {"text": [a["text"] for a in it["answers"]]}} if it["answers"] else {})
        for paragraph in vlue.squad()["data"][0]["paragraphs"]
        for it in paragraph["qas"]
    ]


def forms(rows, folder):
    """The rows in each format, CSV by way of Parquet as people make it."""
    pd.DataFrame(rows).to_parquet(folder / "a.parquet")
    pd.read_parquet(folder / "a.parquet").to_csv(folder / "a.csv", encoding="utf-8-sig")
    pd.DataFrame(rows).to_excel(folder / "a.xlsx", startrow=2)
    write(folder / "a.json", json.dumps(rows, indent=1))
    write_json_lines(folder / "a.jsonl", rows)
    return folder.glob("a.*")


@pytest.mark.parametrize(
    ("name", "rows"), [("viquad", hub_rows()), ("vinli", vlue.pairs()), ("vsmec", vlue.comments())]
)
def test_every_format_reads_as_the_authors_own(mirror, tmp_path, name, rows):
    expected = loaded(name, mirror).samples
    assert len(expected) == len(rows)
    assert [loaded(name, file).samples for file in forms(rows, tmp_path)] == [expected] * 5


def test_viquad_has_every_gold_and_no_plausible_answer(mirror, tmp_path):
    first, second, third, *_ = loaded("viquad", mirror).samples
    assert (first.gold, first.subset) == (["Nghệ An", "ở Nghệ An"], "answerable")
    assert (second.gold, second.subset) == ([""], "unanswerable")
    assert first.cluster == second.cluster != third.cluster

    official = write(tmp_path / "p.json", json.dumps({f"uit_{n:06}": "" for n in range(6)}))
    assert values(scored("viquad", official, mirror, tmp_path), "official_em") == (0.5,)
    for row in ({"output": ""}, {"prediction": None}, {"output": "", "prediction": ""}):
        result = scored("viquad", [row] * 6, mirror, tmp_path)["official_em"]
        assert (result.value, counts(result)) == (0, {"unparsed": 6})


def test_viquads_test_file_is_refused_in_every_form(mirror, tmp_path):
    test = vlue.squad()
    for paragraph in test["data"][0]["paragraphs"]:
        paragraph["qas"] = [{key: it[key] for key in ("id", "question")} for it in paragraph["qas"]]
    rows = [row | {"answers": None, "is_impossible": None} for row in hub_rows()]
    files = [write(tmp_path / "test.json", json.dumps(test)), *forms(rows, tmp_path)]
    for data, split in [*((file, None) for file in files), (mirror, "test")]:
        with pytest.raises(InputError, match="test file has no answers"):
            loaded("viquad", data, split)


def test_vinli_leaves_out_rows_with_no_label_and_numbers_rows_with_no_id(tmp_path):
    rows = [row | {"pairID": "7"} for row in vlue.pairs()]
    rows[0]["gold_label"], rows[1]["gold_label"] = " Entailment.", "-"
    data = write_json_lines(tmp_path / "data.jsonl", rows)
    results = scored("vinli", [{"prediction": "Entailment"}] * 8, data, tmp_path)
    assert counts(results["accuracy"]) == {"ok": 7, "excluded": 1}
    assert values(results, "accuracy", "macro_f1") == (round(2 / 7, 6), round(4 / 9 / 4, 6))


def test_vsmec_with_the_releases_label_counts(tmp_path):
    sizes = dict(zip(vlue.EMOTIONS, (40, 132, 193, 46, 116, 37, 129), strict=True))
    rows = [[0, label, 123] for label in Counter(sizes).elements()]
    data = write_workbook(tmp_path / "a.xlsx", Sheet1=[[None, "Emotion", "Sentence"], *rows])
    results = scored("vsmec", [{"output": "Enjoyment"}] * 693, data, tmp_path)
    assert values(results, "accuracy", "macro_f1") == (0.278499, 0.062238)
    assert results["accuracy"].marks == ("unverified_data",)


def test_a_file_with_several_emotions_asks_for_several_in_every_row(mirror, tmp_path):
    golds = ["Fear", "fear; Anger", ["Fear", "Anger"], "['Anger', 'Fear']"]
    rows = [{"Sentence": "ôi", "Emotion": gold} for gold in golds]
    samples = loaded("vsmec", write_json_lines(tmp_path / "a.jsonl", rows)).samples
    assert [it.gold for it in samples] == [["Fear"], *[["Anger", "Fear"]] * 3]
    [several] = {it.problem.answer_format for it in samples}
    assert several != loaded("vsmec", mirror).samples[0].problem.answer_format


def test_a_comment_keeps_the_spaces_that_its_offsets_count(tmp_path):
    tight = write(tmp_path / "a.csv", ',content,index_spans\n0,  dở ,"[2, 3]"\n')
    padded = write(tmp_path / "b.csv", 'content, index_spans\n"  dở ", "[2, 3]"\n')
    for file in (tight, padded):
        [sample] = loaded("vihos", file).samples
        assert BENCHMARKS["vihos"].scorer.format_gold(sample) == '["dở"]'


CONLLU = "1\tÀ\t_\tINTJ\t_\t_\t0\troot\t_\t_\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("viquad", [hub_rows()[0], {"context": "a", "question": "b"}], "line 2: .* no answer"),
        ("viquad", [hub_rows()[0] | {"is_impossible": "có"}], "Write true or false"),
        ("xquad_vi", hub_rows(), "line 2: the question has no answer"),
        (
            "vinli",
            [it for it in vlue.pairs(count=200) if it["gold_label"] != "other"],
            "four labels",
        ),
        ("vinli", [vlue.pairs()[0] | {"gold_label": 0}], "written as words"),
        ("vsmec", [{"Sentence": "a", "Emotion": "Joy"}], "'Joy'. Give one or more of Anger"),
        ("vihos", [{"content": "dở", "index_spans": [[0, 1]]}], "every marked character's offset"),
        ("vihos", [{"content": "dở", "index_spans": [1, 2]}], "from 0 to 1.*normalised"),
        ("vihos", "content,index_spans\ndở,\n", r"line 2: .*Write \[\]"),
        ("niivtb_pos", "\n(S (N mèo))", "line 2: the word 'mèo' has the tag 'N'"),
        ("niivtb_pos", "((S (Nn mèo) (PU )))", "the word '' has the tag 'PU'"),
        ("niivtb_pos", CONLLU, "no tagged sentence"),
        ("ud_vtb_pos", CONLLU * 2, "line 2: this is not word 2"),
        ("ud_vtb_pos", CONLLU.replace("\t", " "), "ten tab-separated columns"),
        ("vsmec", "PK\x03\x04", "damaged workbook"),
    ],
)
def test_bad_data_is_named(tmp_path, name, content, message):
    file = (write if isinstance(content, str) else write_json_lines)(tmp_path / "data", content)
    with pytest.raises(InputError, match=message):
        loaded(name, file)


def test_a_workbook_is_read_from_its_one_table(tmp_path):
    table = [["Emotion", "Sentence"], ["Fear", "ôi"], []]
    file = write_workbook(tmp_path / "a.xlsx", Notes=[["Ghi chú"]], Test=table)
    assert len(loaded("vsmec", file).samples) == 1
    with pytest.raises(InputError, match=r"2 sheets .* among Train, Test"):
        loaded("vsmec", write_workbook(file, Train=table, Test=table))


@pytest.mark.parametrize(
    ("name", "prediction", "message"),
    [("vsmec", 2, "names"), ("vinli", "0", "names"), ("niivtb_pos", [1, 2], "tags' names")],
)
def test_numbered_labels_are_refused(mirror, tmp_path, name, prediction, message):
    rows = [{"id": loaded(name, mirror).ids[0], "prediction": prediction}]
    with pytest.raises(InputError, match=message):
        scored(name, rows, mirror, tmp_path)


def test_offsets_as_people_save_them_but_never_a_mask(tmp_path):
    data = write_json_lines(tmp_path / "data.jsonl", [{"content": "ôi dở", "index_spans": [3, 4]}])
    for given in ([4, 3.0, 3], "[np.int64(3), np.int64(4)]", "(3, 4)", "3 4", ["dở"]):
        assert scored("vihos", [{"prediction": given}], data, tmp_path)["f1"].value == 1
    for given, status in (("()", "ok"), ("[]", "ok"), ("", "unparsed"), ([" "], "unparsed")):
        assert counts(scored("vihos", [{"prediction": given}], data, tmp_path)["f1"]) == {status: 1}
    with pytest.raises(InputError, match="every marked character's offset"):
        scored("vihos", [{"prediction": [0, 0, 0, 1, 1]}], data, tmp_path)


@pytest.mark.parametrize(("name", "rows"), [("vinli", vlue.pairs()), ("vsmec", vlue.comments())])
def test_shuffled_predictions_are_refused(mirror, tmp_path, name, rows):
    rows = [
        {key: it for key, it in row.items() if key != "pairID"} | {"output": "khác"} for row in rows
    ]
    assert scored(name, rows, mirror, tmp_path)["accuracy"].n == len(rows)
    with pytest.raises(InputError, match="its question is that of sample"):
        scored(name, rows[::-1], mirror, tmp_path)


def test_viquads_hub_copy_goes_by_the_authors_ids(tmp_path):
    rows = [row | {"uit_id": row["id"], "id": f"0001-{n}"} for n, row in enumerate(hub_rows())]
    data = write_json_lines(tmp_path / "data.jsonl", rows)
    assert loaded("viquad", data).ids[0] == "uit_000000"
    predictions = [row | {"prediction": ""} for row in rows[::-1]]
    assert scored("viquad", predictions, data, tmp_path)["em"].value == 0.5


def test_predicted_tags_are_aligned_too(mirror, tmp_path):
    given = [["Nc", None, "Vv"], "Nc Nn", [], "", None, ["Nc"] * 9]
    result = scored("niivtb_pos", [{"prediction": it} for it in given], mirror, tmp_path)[
        "accuracy"
    ]
    assert (result.value, result.flags) == (5 / 42, {"wrong_length": 3})
    assert counts(result) == {"ok": 3, "unparsed": 3}


def test_one_message_lists_all_that_is_missing_and_its_way_on_works(mirror):
    shutil.rmtree(mirror / "vinli")
    shutil.rmtree(mirror / "niivtb")
    own = (mirror / "vsmec").rename(mirror / "của tôi")
    overrides = [f"tasks.0.benchmarks.2={{name: vsmec, path: {own}}}"]
    job = {"models": "m", "tasks": [{"benchmarks": list(ray_eval.benchmarks.SUITES["vlue"])}]}
    with pytest.raises(InputError) as raised:
        load_tasks(read_job(job, overrides), str(mirror), None)
    vinli, vihos, niivtb, way_on = str(raised.value).split("\n")
    assert re.search(r"has no vinli/UIT_ViNLI_1.0_test.jsonl.*hf://datasets/presencesw", vinli)
    assert "data pull vihos" in vihos
    assert re.search(r"NIIVTB-1-Finished.*merge\.py.*ud_vtb_pos", niivtb)
    rest = load_tasks(read_job(job, [*overrides, way_on.split("'")[1]]), str(mirror), None)
    assert [task.view.label for task in rest] == ["viquad", "vsmec"]


def test_data_under_an_agreement_is_never_downloaded_unasked(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_EVAL_CACHE", str(tmp_path))
    asked = []

    def offline(url, **options):
        asked.append(url)
        raise OSError("no network")

    monkeypatch.setattr("requests.get", offline)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with pytest.raises(InputError) as raised:
        load_tasks(read_job(ROOT / "jobs/vlue.yaml"), None, None)
    assert len(str(raised.value).split("\n")) == 5
    with pytest.raises(InputError, match="user agreement"):
        ray_eval.pull_data(["viquad"])
    assert {url.split("/")[4] for url in asked} == {"ViHOS"}

    vlue.mirror(tmp_path / "data")
    assert ray_eval.pull_data(["viquad"]) == []
    assert [it.state for it in ray_eval.check_data(["vinli"])] == ["custom"]


def test_a_named_hub_copy(tmp_path):
    pd.DataFrame(hub_rows()).to_parquet(tmp_path / "copy")
    content, commit = (tmp_path / "copy").read_bytes(), "c0" * 20
    names = [f"data/{split}-00000-of-00001.parquet" for split in ("test", "validation")]

    def respond(request):
        if request.path == "/api/datasets/someone/copy/revision/v1":
            return 200, {
                "id": "copy",
                "sha": commit,
                "siblings": [{"rfilename": it} for it in names],
            }
        if request.path == f"/datasets/someone/copy/resolve/{commit}/{names[1]}":
            headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(content).hexdigest()}
            body = b"" if request.command == "HEAD" else content
            return 200, body, headers | {"Content-Length": len(content)}
        return 404, {}

    with http_server(respond) as url:
        env = os.environ | {
            "HF_ENDPOINT": url,
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
        }
        whole, file, absent = (
            command("data", "check", "viquad", "--data", f"hf://datasets/someone/{it}", env=env)
            for it in ("copy@v1", f"copy@v1/{names[1]}", "other")
        )
    assert [it.stdout.split("\n")[2].split()[2:4] for it in (whole, file)] == [["custom", "6"]] * 2
    assert (absent.returncode, "needs HF_TOKEN" in absent.stdout) == (2, True)
