"""The draw, the worklist's way back, and the estimates. benchmarks/few_labels.py measures their error rates."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit
from sklearn import metrics

import fairdomain_hf
from fairdomain_hf import InputError
from fairdomain_hf.cli import main
from fairdomain_hf.reports import save_audit
from fairdomain_hf.scoring import group_scores, read_audit
from fairdomain_hf.scoring.plan.drawing import draw
from fairdomain_hf.scoring.stats.power import detectable_gap
from tests.scoring.cohorts import disc, pick, report, result


def segmented(n=800):
    rng = np.random.default_rng(0)
    age = rng.choice([40, 70], n, p=[0.75, 0.25])
    confidence = rng.beta(6, 1, n) - 0.1 * (age == 70)
    dice = (confidence - 0.05 + rng.normal(0, 0.02, n)).clip(0, 1)
    return pd.DataFrame({"patient_id": range(n), "age": age, "confidence": confidence}), dice


def labelled(frame, outcomes, column="dice", labels=60, seed=0):
    table = fairdomain_hf.plan(frame, ["age"], labels=labels, seed=seed).table
    return table.assign(**{column: np.where(table["to_label"], outcomes, np.nan)})


def test_the_draw_keeps_each_chance_and_the_budget():
    rng, chances = np.random.default_rng(0), np.array([0.1, 0.9, 1, 0.35, 0.5, 0.05, 0.7, 0.4])
    drawn = np.array([draw(chances, rng) for _ in range(4000)])
    assert set(drawn.sum(axis=1)) == {4}
    assert drawn.mean(axis=0) == pytest.approx(chances, abs=0.025)


def test_groups_share_the_budget_and_doubtful_cases_are_likelier():
    frame = segmented()[0].assign(sex=["f"] * 160 + ["m"] * 600 + [""] * 40)
    table = fairdomain_hf.plan(frame, "age,sex", labels=100).table
    assert table["to_label"].sum() == 100
    assert table.groupby("age")["label_chance"].sum().tolist() == pytest.approx([50, 50], abs=0.5)
    assert table.groupby("sex")["label_chance"].sum().tolist() == pytest.approx([2.4, 48.8, 48.8], abs=0.5)
    one_cell = table.query("age == 40 and sex == 'm'")
    assert one_cell["label_chance"].corr(one_cell["confidence"]) < -0.8


def test_a_patient_is_labelled_whole_and_a_labelled_source_is_left_alone():
    frame, dice = segmented(200)
    both = pd.concat([frame.assign(domain="old", dice=dice), *[frame.assign(domain="new")] * 2])
    table = fairdomain_hf.plan(both, "age", labels=80).table
    assert table.groupby("domain")["to_label"].sum().to_dict() == {"new": 80, "old": 0}
    assert set(table.query("domain == 'new'").groupby("patient_id")["to_label"].sum()) == {0, 2}
    assert set(table.query("domain == 'old'")["label_chance"]) == {1}


def test_what_a_budget_can_show_and_what_a_gap_needs():
    frame = segmented()[0]
    textbook = 2.8016 * 0.1 * np.sqrt(2 / 40)
    assert fairdomain_hf.plan(frame, "age", labels=80).detectable_gap == pytest.approx(textbook, rel=1e-3)
    assert detectable_gap({"a": 40, "b": 40, "few": 19}) == pytest.approx(textbook, rel=1e-3)
    assert fairdomain_hf.plan(frame, "age", gap=0.05).labels == 126  # 2 x 2 x (2.8016 x 0.1 / 0.05) ** 2
    assert fairdomain_hf.plan(frame, "age", gap=0.01).labels_needed > len(frame)
    assert "too few" in fairdomain_hf.plan(frame, "age", labels=20).notes[-1]


def test_few_labels_give_each_groups_score_more_exactly_than_alone():
    frame, dice = segmented()
    table = labelled(frame, dice)
    found, alone = result(table, "age"), result(table.drop(columns="confidence"), "age")
    for name, rows in (("60+", frame["age"] == 70), ("under 60", frame["age"] == 40)):
        group = found["groups"][name]
        assert dice[rows & table["to_label"]].mean() < dice[rows].mean() - 0.03  # the labelled cases are the hard ones
        assert (group["value"], group["n_labelled"]) == (pytest.approx(dice[rows].mean(), abs=0.012), 30)
        assert np.ptp(group["interval"]) < 0.75 * np.ptp(alone["groups"][name]["interval"])
    assert found["verdict"] == "disparity"
    assert group_scores(table, "age").worst == pytest.approx(found["groups"]["60+"]["value"])


def test_without_the_unlabelled_rows_the_chances_are_weights():
    rng = np.random.default_rng(0)
    truth = rng.random(1500) < 0.05
    frame = pd.DataFrame({"age": [40, 70] * 750, "score": expit(rng.normal(size=1500) + 2 * truth - 3)})
    table = labelled(frame, truth, "label", labels=200).dropna()
    results, weights = report(table, ())["results"], {"sample_weight": 1 / table["label_chance"]}
    assert results[0]["overall"] == pytest.approx(metrics.roc_auc_score(table["label"], table["score"], **weights))
    specificity = metrics.recall_score(table["label"], table["score"] >= 0.5, pos_label=0, **weights)
    assert pick(results, metric="specificity")["overall"] == pytest.approx(specificity)


@pytest.mark.parametrize("prevalence", [0.05, 0.25])
def test_a_classifiers_labels_go_where_they_make_auc_and_sensitivity_most_exact(prevalence):
    """A weighted total's variance is the sum of each case's squared influence over its chance."""
    rng = np.random.default_rng(0)
    truth = rng.random(20_000) < prevalence
    scores = expit(rng.normal(size=20_000) + 1.4 * truth + np.log(prevalence))
    chance = fairdomain_hf.plan(pd.DataFrame({"score": scores}), labels=200).table["label_chance"].to_numpy()
    sick, well = np.sort(scores[truth]), np.sort(scores[~truth])
    placements = np.where(truth, well.searchsorted(scores) / len(well), 1 - sick.searchsorted(scores) / len(sick))
    of_auc = (placements - metrics.roc_auc_score(truth, scores)) / np.where(truth, len(sick), len(well))
    of_sensitivity = truth * ((scores >= np.quantile(sick, 0.1)) - 0.9)
    for influence in (of_auc, of_sensitivity):
        left = influence - pd.Series(influence).groupby(pd.qcut(scores, 50, labels=False)).transform("mean")
        assert (left**2 / chance).sum() < (influence**2).sum() * 20_000 / 200
    assert chance @ truth > 200 * truth.mean()  # and more positives are found than at random


def test_a_chosen_case_without_its_label_is_never_silently_dropped():
    table = labelled(*segmented())
    hardest = table["dice"].nsmallest(3).index
    table.loc[hardest, "dice"] = np.nan
    with pytest.raises(InputError, match=rf"row {min(hardest)}: this case was chosen.*3 of the 60"):
        report(table, "age")
    assert pick(report(table, "age", skip_missing=True)["headline"]["warnings"], kind="left_unlabelled")["value"] == 3
    assert "57 cases are labelled" in " ".join(report(table.drop(columns="to_label"), "age")["notes"])
    with pytest.raises(InputError, match="dice is missing"):
        report(table.drop(columns="label_chance"), "age")


def test_labels_beyond_the_plan_do_not_bias_it():
    frame, dice = segmented()
    table = labelled(frame, dice)
    more = table.assign(dice=np.where(table["to_label"] | (dice > 0.9), dice, np.nan))
    assert result(more, "age")["overall"] == result(table, "age")["overall"]
    assert result(table.assign(dice=dice), "age")["overall"] == pytest.approx(dice.mean())


def test_a_second_plan_adds_to_the_first_and_keeps_its_labels_at_work():
    frame, dice = segmented()
    first = labelled(frame, dice)
    second = fairdomain_hf.plan(first, "age", labels=60, seed=1)
    at_once = fairdomain_hf.plan(frame, "age", labels=120).table
    assert second.table["label_chance"].tolist() == pytest.approx(at_once["label_chance"].tolist())
    assert (second.labels, second.table["to_label"].sum()) == (pytest.approx(60, abs=4), second.labels + 60)
    assert first.loc[second.worklist.index, "dice"].isna().all()


def test_the_budget_holds_when_patients_differ_in_their_number_of_images():
    frame = segmented()[0]
    frame = frame.loc[frame.index.repeat(1 + frame.index % 3)]
    assert all(abs(fairdomain_hf.plan(frame, "age", labels=100, seed=seed).labels - 100) <= 3 for seed in range(5))


def test_a_comparison_honours_the_chances_from_saved_audits(tmp_path):
    frame, dice = segmented()
    table, mended = labelled(frame, dice), np.maximum(dice, 0.7)
    save_audit(fairdomain_hf.audit(table, "age", resamples=100), tmp_path)
    assert read_audit(tmp_path)["format_version"] == 2
    only_labelled = frame.assign(dice=mended)[table["to_label"]]
    runs = [tmp_path, fairdomain_hf.audit(only_labelled, "age", resamples=100)]
    change = fairdomain_hf.compare(runs, resamples=200).changes[0]["overall"]
    assert (mended - dice)[table["to_label"]].mean() > 2 * (mended - dice).mean()
    assert (change["change"], change["verdict"]) == (pytest.approx((mended - dice).mean(), abs=0.01), "better")


@pytest.fixture
def worklist(tmp_path, monkeypatch):
    """A planned folder `new`, and its worklist as a labeller in the folder above would fill it in."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "new").mkdir()
    Image.fromarray(disc(0, 9)).save("new/predicted.png"), Image.fromarray(disc(0, 9)).save("drawn.png")
    files = {"file_name": [f"../scans/{n}.png" for n in range(200)], "prediction_file_name": "predicted.png"}
    segmented(200)[0].assign(**files).to_csv("new/predictions.csv", index=False)
    assert main(["plan", "new/predictions.csv", "--attributes", "age", "--labels", "12"]) == 0
    return pd.read_csv("new/worklist.csv").assign(mask_file_name="drawn.png")


def test_the_filled_in_worklist_is_audited_from_any_folder(worklist, tmp_path):
    assert list(worklist) == ["plan_case", "file_name", "patient_id", "mask_file_name", "plan_file_name"]
    assert (tmp_path / "new/plan.csv").stat().st_mode & 0o077 == 0
    worklist[::-1].to_excel("labelled.xlsx", index=False)
    found = report("labelled.xlsx", "age")
    assert (found["domains"][0]["n"], found["domains"][0]["n_labelled"], found["results"][0]["overall"]) == (200, 12, 1)
    shutil.move("new", "moved")
    with pytest.raises(InputError, match="its plan is not at"):
        report("labelled.xlsx", "age")
    worklist.assign(mask_file_name="../drawn.png").to_csv("moved/worklist.csv", index=False)
    assert report("moved/worklist.csv", "age")["results"] == found["results"]
    assert main(["plan", "moved/predictions.csv", "--labels", "5"]) == 2
    assert pd.read_csv("moved/worklist.csv")["mask_file_name"].notna().all()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda rows: rows[1:], "plan.csv: this case was chosen but has no label"),
        (lambda rows: rows.assign(mask_file_name=["drawn.png", ""] * 6), "was chosen but has no label .6 of the 12"),
        (lambda rows: rows.drop(columns="plan_case"), "without its column plan_case"),
        (lambda rows: pd.concat([rows, rows[:1]]), "row 14: .* repeats"),
        (lambda rows: rows.assign(file_name=sorted(rows["file_name"])), "sort all the columns together"),
    ],
)
def test_a_spoiled_worklist_names_the_cause(worklist, spoil, cause):
    spoil(worklist).to_csv("labelled.csv", index=False)
    with pytest.raises(InputError, match=cause):
        report("labelled.csv", "age")
