import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats

import fairdomain_hf
from fairdomain_hf import InputError
from fairdomain_hf.cli import main
from fairdomain_hf.reports import save_audit
from tests.scoring.cohorts import classified, disc, measured, report

BASELINE = {"a": 0.7, "b": 0.8}


def audited(frame, **options):
    return fairdomain_hf.audit(frame, "race", resamples=100, **options)


def change(*frames):
    return fairdomain_hf.compare(*map(audited, frames), resamples=300).changes[0]


@pytest.mark.parametrize(
    ("means", "overall", "verdict"),
    [
        ({"a": 0.79, "b": 0.8}, "better", "fairer"),
        ({"a": 0.7, "b": 0.71}, "worse", "levelled_down"),
        ({"a": 0.7, "b": 0.9}, "better", "less_fair"),
        ({"a": 0.75, "b": 0.85}, "better", "inconclusive"),
        ({"a": 0.8, "b": 0.7}, "inconclusive", "inconclusive"),  # the groups swap places, and the gap stays
    ],
)
def test_better_fairer_or_levelled_down(means, overall, verdict):
    found = change(measured(BASELINE), measured(means, seed=1))
    assert (found["overall"]["verdict"], found["verdict"]) == (overall, verdict)
    true_change = abs(means["a"] - means["b"]) - 0.1
    assert found["gap"]["change"] == pytest.approx(true_change)
    assert found["gap"]["interval"][0] < true_change < found["gap"]["interval"][1]
    assert found["worst"]["change"] == pytest.approx(min(means.values()) - 0.7)


def test_where_lower_is_better_the_worst_group_has_the_highest_value():
    frames = (measured(means).rename(columns={"dice": "hd95"}) for means in (BASELINE, {"a": 0.7, "b": 0.7}))
    assert change(*frames)["verdict"] == "fairer"


def test_the_same_patients_are_paired():
    before = measured({"a": 0.6, "b": 0.6}, spread=0.1)
    after = before.assign(dice=before["dice"] + np.random.default_rng(1).normal(0.01, 0.02, 200))
    paired = change(before, after.sample(frac=1, random_state=0))
    textbook = stats.ttest_rel(after["dice"], before["dice"]).confidence_interval()
    assert (paired["n_paired"], paired["overall"]["interval"]) == (200, pytest.approx(textbook, abs=6e-4))
    by_file = [frame.rename(columns={"patient_id": "file_name"}) for frame in (before, after[::-1])]
    assert change(*by_file)["overall"]["verdict"] == "better"


def test_a_run_does_not_differ_from_itself():
    found = fairdomain_hf.compare([audited(classified(300))] * 2, resamples=100).changes
    assert {(each["verdict"], each["overall"]["verdict"], each["p_value"]) for each in found} == {
        ("inconclusive", "inconclusive", 1)
    }


def test_an_unchanged_gap_is_rarely_said_to_change():
    found = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame({"race": (["a"] * 25 + ["b"] * 100) * 2, "domain": ["x"] * 125 + ["y"] * 125})
        dice = rng.normal(np.where(frame["race"] == "a", 0.5, 0.7), np.where(frame["race"] == "a", 0.1, 0.05))
        found += report(frame.assign(dice=dice), resamples=100, seed=seed)["changes"]
    for part in ("gap", "worst", "best", "overall"):
        assert sum(each[part]["verdict"] != "inconclusive" for each in found) <= 5


def test_the_gap_grew_from_source_to_target():
    domains = {"Zeiss": measured({"a": 0.8, "b": 0.8}), "Canon": measured(BASELINE, seed=1)}
    found = report(pd.concat(frame.assign(domain=name) for name, frame in domains.items()), target="canon")
    assert [(each["name"], each["role"]) for each in found["domains"]] == [("Zeiss", "source"), ("Canon", "target")]
    (moved,) = found["changes"]
    assert (moved["source"], moved["gap"]["verdict"], moved["gap"]["change"]) == ("Zeiss", "grew", pytest.approx(0.1))


def test_a_domain_that_one_run_lacks_is_named():
    both = measured(BASELINE).assign(domain=["x", "y"] * 100)
    found = fairdomain_hf.compare(audited(both), audited(both[both["domain"] == "x"]), resamples=100)
    assert found.notes == ["Only the domains in both runs are compared: run 1 has x, y, and run 2 has x."]


def test_runs_with_different_positive_classes_are_refused():
    with pytest.raises(InputError, match="--positive-label"):
        fairdomain_hf.compare(audited(classified(50)), audited(classified(50), positive_label=0))


def test_the_command_reads_runs_and_audit_folders(tmp_path, capsys):
    save_audit(audited(measured(BASELINE)), tmp_path / "erm" / "audit")
    save_audit(audited(measured({"a": 0.7, "b": 0.7})), tmp_path / "fia")
    runs = [str(tmp_path / "erm"), str(tmp_path / "fia")]
    assert main(["compare", *runs, "--output-dir", str(tmp_path / "out")]) == 0
    assert "this is levelling down" in " ".join(capsys.readouterr().out.split())
    saved = json.loads((tmp_path / "out" / "comparison.json").read_text())
    assert (saved["runs"], saved["changes"][0]["verdict"]) == (["erm", "fia"], "levelled_down")

    (tmp_path / "fia" / "audit.json").write_text('{"format_version": 99}')
    assert main(["compare", *runs]) == 2
    assert "has format 99" in capsys.readouterr().err


def test_runs_are_scored_on_the_cases_that_both_have():
    frame = measured(BASELINE, spread=0.1).assign(file_name=[f"scans/{n}.png" for n in range(200)])
    easy = (
        frame[frame["dice"] > 0.65].assign(file_name=lambda each: "../" + each["file_name"]).drop(columns="patient_id")
    )
    found = fairdomain_hf.compare(audited(frame), audited(easy), resamples=100)
    assert found.changes[0]["overall"]["change"] == pytest.approx(0)
    assert (found.left_out[0]["only_in_baseline"], found.left_out[0]["only_in_run"]) == (200 - len(easy), 0)
    assert f"leaves out {200 - len(easy)} that run 1 alone scored" in found.notes[-1]


def test_dropping_a_patients_hard_image_or_one_organs_hard_scores_gains_nothing():
    frame = pd.concat([measured(BASELINE, spread=0.1, seed=seed) for seed in (0, 1)], ignore_index=True)
    assert change(frame, frame[frame["dice"] > 0.65])["overall"]["change"] == pytest.approx(0)
    frame = frame.assign(liver=frame["dice"], file_name=frame.index)
    runs = [
        audited(each, values="dice,liver", higher_is_better="liver", skip_missing=True)
        for each in (frame, frame.assign(liver=frame["liver"].where(frame["liver"] > 0.65)))
    ]
    dice, liver = (each["overall"] for each in fairdomain_hf.compare(runs, resamples=100).changes)
    assert (dice["before"], liver["change"]) == pytest.approx((0.75, 0))


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (lambda frame: frame.assign(label=frame["label"][::-1].to_numpy()), "differ in the label"),
        (lambda frame: frame.assign(reference_pixels=8), "differ in the reference mask"),
        (lambda frame: frame.assign(race=sorted(frame["race"])), "differ in the race"),
        (lambda frame: frame.assign(patient_id=range(100)).drop(columns="image_id"), "no labelled case in common"),
        (lambda frame: frame.assign(image_id=range(100, 200)).drop(columns="patient_id"), "no labelled case in common"),
        (lambda frame: frame.drop(columns=["patient_id", "image_id"])[1:], "file_name or a patient_id"),
    ],
)
def test_runs_on_other_cases_or_references_are_refused(other, cause):
    frame = classified(100).assign(dice=0.5, reference_pixels=9, image_id=range(100))
    with pytest.raises(InputError, match=cause):
        change(frame, other(frame))


def test_rows_are_never_paired_by_position():
    before = measured({"a": 0.6}, spread=0.1).drop(columns="patient_id").sort_values("dice")
    found = change(before, before.assign(dice=before["dice"] + 0.01))
    assert (found["n_paired"], found["overall"]["verdict"]) == (0, "inconclusive")


def test_both_scores_are_given_where_they_cannot_be_tested():
    found = change(measured({"a": 0.6}, n=8), measured({"a": 0.7}, n=8))
    assert (found["overall"], found["scores"]["before"], found["scores"]["after"]) == (
        None,
        pytest.approx(0.6),
        pytest.approx(0.7),
    )


def test_an_audit_of_format_1_is_compared_with_a_new_one_as_it_was_meant(tmp_path):
    frame = measured(BASELINE).rename(columns={"dice": "survival_time"})
    frame.to_csv(tmp_path / "cases.csv", index=False)
    settings = {"attributes": ["race"], "values": ["survival_time"], "lower_is_better": [], "higher_is_better": []}
    results = [{"metric": "survival_time", "higher_is_better": False}]
    (tmp_path / "audit.json").write_text(json.dumps({"format_version": 1, "settings": settings, "results": results}))
    longer = frame.assign(survival_time=frame["survival_time"] + 0.1)
    new = audited(longer, values="survival_time", lower_is_better="survival_time")
    assert fairdomain_hf.compare(tmp_path, new, resamples=100).changes[0]["overall"]["verdict"] == "worse"


@pytest.mark.parametrize("seed", range(3))
def test_the_same_predictions_have_the_same_scores_and_gaps(seed):
    frame = classified(300, seed)
    for found in fairdomain_hf.compare(audited(frame), audited(frame[::-1]), resamples=100).changes:
        for figure in ("overall", "gap", "worst", "best"):
            assert found[figure]["interval"] == pytest.approx([0, 0], abs=1e-4), (found["metric"], figure)


def test_a_change_in_one_group_bounds_the_change_in_the_gap():
    frame = classified(600)
    nudged = frame.assign(score=frame["score"] * np.where(frame["race"] == "asian", 0.999, 1))
    for found in fairdomain_hf.compare(audited(frame), audited(nudged), resamples=100).changes:
        low, high = found["groups"]["asian"]["interval"]
        assert np.abs(found["gap"]["interval"]).max() < 2 * max(-low, high) + 1e-4, found["metric"]


def test_a_file_that_several_patients_share_pairs_no_cases():
    frame = measured(BASELINE, 24).assign(file_name=[f"mask{i % 5}.png" for i in range(48)])
    found = change(frame, frame.assign(dice=frame["dice"] + 0.01)[::-1])
    assert (found["n_paired"], found["overall"]["verdict"]) == (48, "better")


@pytest.mark.parametrize("with_ids", [True, False])
def test_cases_that_share_their_reference_masks_stay_apart_in_a_saved_audit(tmp_path, with_ids):
    for index in range(5):
        Image.fromarray(disc(0, 8 + index)).save(tmp_path / f"{index}.png")
    frame = measured(BASELINE, 24).drop(columns="dice" if with_ids else ["dice", "patient_id"])
    files = {"mask_file_name": [f"{i % 5}.png" for i in range(48)], "prediction_file_name": "2.png"}
    frame = frame.assign(**files).replace({"mask_file_name": {"2.png": "1.png"}})
    for name in "ab":
        save_audit(audited(frame, folder=tmp_path), tmp_path / name)
    found = fairdomain_hf.compare(tmp_path / "a", tmp_path / "b", resamples=100).changes[0]
    assert (found["scores"]["n_patients"], found["n_paired"]) == ([48, 48], 48 if with_ids else 0)
