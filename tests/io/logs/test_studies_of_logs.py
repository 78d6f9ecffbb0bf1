"""A log as a study's family, and as the table of `limen compare`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

import limen
from limen.errors import DataError
from limen.prompts import FamilySpec
from limen.prompts.family import build_family
from limen.study.config.compose import load_sweep
from limen.study.prereg.status import open_run, prepare
from tests.helpers import read_results, statements, write_study

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
SAMPLES = Path(__file__).parent / "samples"
QUIZ = {"log": "inspect-0.3.298/quiz.eval", "scorer": "includes"}
TEXTS = statements(60).text.tolist()


def family(**keys):
    return build_family(FamilySpec(**keys), folder=SAMPLES)


def task(name, folder="lm-eval-0.4.13"):
    return next((SAMPLES / folder).glob(f"*_{name}[_.]*"))


def write_choices(path, likelihoods):
    """A log of lm-eval with the options red and fox, of which every other question wants the first."""
    with path.open("w") as file:
        for number, (text, pair) in enumerate(zip(TEXTS, likelihoods, strict=True)):
            replies = [[str(each), "False"] for each in pair]
            record = {"doc_id": number, "doc": {"text": text}, "target": str(number % 2)}
            record |= {"arguments": [[text, " red"], [text, " fox"]], "filtered_resps": replies}
            record |= {"resps": [[each] for each in replies], "acc": float(np.argmax(pair) == number % 2)}
            print(json.dumps(record), file=file)


def write_epochs(path):
    """Inspect's log of the texts in two epochs, with the first sample unscored."""
    log = json.loads((SAMPLES / "inspect-0.3.298/quiz.json").read_bytes())
    model, scores = log["samples"][1], np.random.default_rng(0).integers(2, size=(len(TEXTS), 2))
    log["samples"] = [
        model
        | {"id": number, "epoch": epoch + 1, "input": text, "messages": []}
        | {"scores": {"match": {"value": "IC"[scores[number, epoch]]}} if number or epoch else {}}
        for number, text in enumerate(TEXTS)
        for epoch in range(2)
    ]
    path.write_text(json.dumps(log))
    return scores


def test_a_family_keeps_the_logs_text_and_clusters_its_epochs():
    quiz = family(**QUIZ, columns="metadata.topic")
    paris = [item for item in quiz.items if item.columns == {"metadata.topic": "places"}]
    assert {(item.response, item.label, item.logged.sample) for item in paris} == {
        ("Paris", 1, 1),
        (" Lyon\r\n", 0, 2),
    }
    assert paris[0].cluster == paris[1].cluster
    assert paris[0].messages == ({"role": "user", "content": "The capital of France?"},)
    assert (len(quiz.items), quiz.source["clusters"], quiz.source["responses_failed"]) == (4, 2, 2)
    # This log has no events, and so no descriptions of the tools that one item used.
    assert quiz.source["responses_not_whole"] == 2 and "replayed" in quiz.notes[-1]
    [plain] = family(**QUIZ, chat=False, where={"item": "sky", "repeat": 2}).items
    assert (plain.prompt, plain.messages) == ("system: Be brief.\nuser: The colour of the sky?\n", ())


def test_an_item_has_one_cluster_in_every_log_of_its_task():
    new = family(log=task("pick"), metric="acc")
    old = family(log=task("pick", "lm-eval-0.4.2"), metric="acc_norm")
    assert {(item.prompt, item.cluster) for item in new.items} == {(i.prompt, i.cluster) for i in old.items}
    assert family(log=task("pick"), metric="acc", cluster="doc.topic").source["clusters"] == 3


def test_responses_that_cannot_be_read_again_are_left_out_and_counted(tmp_path):
    log = json.loads((SAMPLES / "inspect-0.3.298/quiz.json").read_bytes())
    _, paris, sky, *_ = log["samples"]
    paris["messages"][0]["content"] = [{"type": "image", "image": "a.png"}]
    sky["output"]["choices"][0]["message"]["content"][0]["redacted"] = True
    log["samples"][5]["output"]["choices"][0]["message"]["content"] = ""
    (tmp_path / "log.json").write_text(json.dumps(log))
    counts = family(log=tmp_path / "log.json", scorer="includes").source
    assert (counts["responses_not_whole"], counts["responses_empty"], counts["items"]) == (4, 1, 1)


def test_what_a_log_cannot_be_used_for_is_refused():
    with pytest.raises(DataError, match="given text"):
        family(log=task("cloze"))
    for key in ({"prompt": "{x}"}, {"shots": 2}, {"label": "score"}):
        with pytest.raises(ValidationError, match="`log`"):
            FamilySpec(log="a.eval", **key)
    with pytest.raises(ValidationError, match="`metric` has no meaning"):
        FamilySpec(path="a.csv", response="a", label="b", metric="acc")


@pytest.mark.parametrize("log", ["../logs", "../logs/samples_a.jsonl"])
def test_folders_of_one_project_meet_at_their_log(tmp_path, model_folders, limen_cli, log):
    (tmp_path / "logs").mkdir()
    write_choices(tmp_path / "logs/samples_a.jsonl", -np.random.default_rng(0).random((len(TEXTS), 2)))
    keys = {"models": model_folders["gpt2"], "families": [{"log": log}]}
    open_run(prepare(load_sweep(write_study(tmp_path / "pilot", **keys))))
    assert "had explored 60" in limen_cli("register", write_study(tmp_path / "main", **keys)).err


def test_a_registered_study_of_multiple_choice(tmp_path, model_folders, limen_cli):
    prompts, options = np.repeat(TEXTS, 2).tolist(), [" red", " fox"] * len(TEXTS)
    tokens = limen.extract(model_folders["gpt2"], prompts, responses=options).to_frame()
    likelihoods = tokens.groupby("prompt_index").log_probability.sum().to_numpy().reshape(-1, 2)
    write_choices(tmp_path / "log.jsonl", likelihoods)
    study = write_study(tmp_path, model_folders.values(), families=[{"log": "log.jsonl"}])
    assert limen_cli("register", study).code == 0
    results = limen.run_study(study).results
    own, other = results["cells"]
    assert own["outcome_mean"] == limen.read_log(tmp_path / "log.jsonl").score.mean()
    assert own["unlike_the_log"] == 0 < other["unlike_the_log"]
    assert "choice_margin" in results["comparisons"][0]["baselines"]
    rows = pd.read_parquet(tmp_path / "out/features.parquet").query("model == 'tiny-gpt2'")
    assert sorted(rows.log_probability_sum) == pytest.approx(sorted(likelihoods.max(axis=1)), abs=1e-4)
    assert limen_cli("verify", tmp_path / "out").code == 0

    (tmp_path / "moved").mkdir()
    shutil.move(tmp_path / "log.jsonl", tmp_path / "moved")
    assert limen_cli("verify", study, "family.log=moved/log.jsonl").code == 0
    write_choices(tmp_path / "log.jsonl", likelihoods * 2)  # the same picks and scores
    assert "data_digest" in "".join(vars(limen_cli("run", study)).get(key) for key in ("out", "err"))


def test_epochs_are_seeds_and_another_writer_is_named(tmp_path, model_folders):
    write_epochs(tmp_path / "log.json")
    results = limen.run_study(
        write_study(tmp_path, model_folders["gpt2"], families=[{"log": "log.json"}])
    ).results
    [comparison] = results["comparisons"]
    assert (comparison["n_rows"], comparison["n_clusters"]) == (119, 60)
    assert "2 seeds" in comparison["claim"]["controls"][4]["evidence"]
    assert results["cells"][0]["unlike_the_log"] == 119
    assert any("written by model" in note for note in results["notes"])


def test_compare_joins_scores_to_a_logs_own_probabilities(tmp_path, limen_cli):
    generator = np.random.default_rng(1)
    write_choices(tmp_path / "log.jsonl", -generator.exponential(size=(60, 2)))
    log = limen.read_log(tmp_path / "log.jsonl").assign(
        mine=lambda rows: rows.score + generator.normal(size=60)
    )
    mine = (
        log[["item", "mine"]].astype(float).rename(columns={"item": "doc_id"}).sample(frac=1, random_state=0)
    )
    mine.to_csv(tmp_path / "mine.csv", index=False, sep=";", decimal=",")
    flags = "--outcome acc --baselines default --candidates mine --on item=doc_id --permutations 199 --json"
    done = limen_cli("compare", tmp_path / "log.jsonl", "--join", tmp_path / "mine.csv", *flags.split())
    baselines = ["log_probability_sum", "choice_probability", "choice_margin", "choice_entropy"]
    log["item"] = log["item"].astype(str)
    expected = limen.compare(
        log, outcome="score", baselines=baselines, candidates=["mine"], cluster="item", permutations=199
    )
    assert json.loads(done.out)["gain"] == pytest.approx(expected.gain)


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda rows: rows[1:], "", "119 rows in 60 clusters"),
        (lambda rows: rows.query("repeat == 1"), "--on item", "119 rows in 60 clusters"),
        (lambda rows: rows[:-1], "", "no row for 1 of the 119"),
        (lambda rows: rows, "--on item", "would multiply rows"),
        (lambda rows: pd.concat([rows, rows[:1].assign(item=60)]), "", "match none of"),
        (lambda rows: rows.assign(score=1), "", "both have a column 'score'"),
        (lambda rows: rows.drop(columns="repeat"), "", "--on item=COLUMN repeat=COLUMN"),
        (lambda rows: rows.drop(columns="mine"), "", "Neither"),
    ],
)
def test_a_join_loses_and_multiplies_no_row(tmp_path, limen_cli, change, flags, message):
    write_epochs(tmp_path / "log.json")
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["mine", "base"])
    change(rows.assign(item=np.arange(120) // 2, repeat=[1, 2] * 60)).to_csv(tmp_path / "m.csv", index=False)
    flags += " --outcome score --baselines base --candidates mine --permutations 99 --repeats 1 --json"
    done = limen_cli("compare", tmp_path / "log.json", "--join", tmp_path / "m.csv", *flags.split())
    found = "{n_rows} rows in {n_clusters} clusters".format(**json.loads(done.out)) if done.out else done.err
    assert message in found


def test_attached_arrays_keep_their_place_past_an_unscored_row(tmp_path, limen_cli):
    write_epochs(tmp_path / "log.json")
    log, noise = limen.read_log(tmp_path / "log.json"), np.random.default_rng(0).normal(size=(2, 120))
    log = log.assign(mine=log.score.fillna(0) + noise[0], base=noise[1], item=log["item"].astype(str))
    flags = "--outcome score --baselines base --candidates mine --permutations 99 --repeats 1 --json"
    attached = []
    for name in ("mine", "base"):
        np.save(tmp_path / name, log[name])
        attached += ["--attach", name, tmp_path / f"{name}.npy"]
    found = json.loads(limen_cli("compare", tmp_path / "log.json", *attached, *flags.split()).out)
    roles = {"outcome": "score", "baselines": ["base"], "candidates": ["mine"], "cluster": "item"}
    expected = limen.compare(log, **roles, permutations=99, repeats=1)
    assert (found["n_rows"], found["gain"]) == (119, pytest.approx(expected.gain))


def test_a_log_whose_own_keys_are_named_is_still_a_plain_table(tmp_path, limen_cli):
    write_choices(tmp_path / "log.jsonl", np.zeros((60, 2)))
    rows = pd.read_json(tmp_path / "log.jsonl", lines=True).assign(
        mine=np.random.default_rng(0).normal(size=60)
    )
    rows.to_json(tmp_path / "log.jsonl", orient="records", lines=True)
    flags = "--outcome acc --baselines doc_id --candidates mine --permutations 99 --output-dir"
    assert limen_cli("compare", tmp_path / "log.jsonl", *flags.split(), tmp_path / "out").code == 0
    assert read_results(tmp_path / "out")["comparisons"][0]["outcome"] == "acc"
