"""What each output says first, and in which words."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import confusion_matrix, roc_auc_score

import fairdomain_hf
from fairdomain_hf.reports import print_audit, print_comparison, save_audit, save_comparison
from fairdomain_hf.reports.audit.findings import summary_of
from fairdomain_hf.reports.audit.tables import decision_tables
from fairdomain_hf.scoring.audit.findings import DEGRADED, WARNINGS
from tests.scoring.cohorts import classified, measured


def audited(frame, attributes="race", **options):
    return fairdomain_hf.audit(frame, attributes, resamples=100, **options)


def words_of(path):
    return " ".join(
        html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", path.read_text("utf-8"), flags=re.S)).split()
    )


@pytest.fixture
def outputs(tmp_path, capsys):
    def of(audit):
        save_audit(audit, tmp_path)
        print_audit(audit)
        files = {name: words_of(tmp_path / name) for name in ("report.html", "tables.md", "tables.tex")}
        return files | {"terminal": " ".join(capsys.readouterr().out.split())}

    return of


def in_order(text, *phrases):
    places = [text.index(phrase) for phrase in phrases]
    return places == sorted(places)


def two_scanners(new):
    old = measured({"a": 0.9, "b": 0.9}).assign(domain="old")
    return pd.concat([old, new.assign(domain="new", patient_id="new" + new["patient_id"])], ignore_index=True)


def many_findings(count, n=300):
    """The second finding is missed in women, and the last is the rarest."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"sex": ["female", "male"] * (n // 2)})
    for number in range(count):
        label = rng.random(n) < 0.4 / (1 + number / 10)
        missed = (frame["sex"] == "female") * (number == 1)
        frame[f"label:f{number}"], frame[f"score:f{number}"] = (
            label * 1,
            expit(4 * label * (1 - 0.8 * missed) - 2 + rng.normal(size=n)),
        )
    return frame


def test_a_fall_comes_first_in_every_output_and_the_disparity_next(outputs):
    audit = audited(two_scanners(measured({"a": 0.5, "b": 0.7})), source="old")
    for name, text in outputs(audit).items():
        fall, gap = "than on old: Dice 0.600 against 0.900", "for race “a” than for “b”: Dice 0.500 against 0.700"
        assert in_order(text, "Degraded: the model does worse on new.", fall, gap), name
    assert summary_of(audit.to_dict()).steps[0].startswith("Do not rely on the model on new")


def test_the_first_screen_names_the_model_the_data_the_finding_and_the_next_step(outputs, tmp_path):
    audit = audited(classified(separation=(0, 2, 2)), model_name="eyes-v2", data_name="Clinic 2031", notes="Simulated.")
    page = outputs(audit)["report.html"]
    assert in_order(
        page,
        *("eyes-v2", "Clinic 2031", "600 cases of 600 patients", "Simulated.", "does not serve all groups equally"),
        *("What to do next", "Have a clinician check the model's results for race “asian”", "0.5 is chance"),
        *("ROC curve", "Reliability", "Cases at the threshold", "How to read this report", "RPG"),
    )
    source = (tmp_path / "report.html").read_text("utf-8")
    assert source.count("<polyline") == 6
    assert not re.search(r"src=|href=|url\(|https?:|<script", source)
    assert len(source) < 80_000


def test_a_pass_also_says_how_good_the_model_is():
    summary = summary_of(audited(measured({"a": 0.3, "b": 0.3})).to_dict())
    assert (summary.verdict, summary.findings) == ("within_margin", ["Over all patients, the model scores Dice 0.300."])


def test_the_roc_curves_enclose_each_groups_auc():
    frame = classified(1500, separation=(0.3, 1, 2))
    (curve,) = audited(frame).to_dict()["curves"]
    for name, group in frame.groupby("race"):
        across, up = np.array(curve["groups"][name]["roc"]).T
        assert np.trapezoid(up, across) == pytest.approx(roc_auc_score(group["label"], group["score"]), abs=0.01)


def test_a_reliability_curve_shows_scores_that_are_too_high():
    rng = np.random.default_rng(0)
    risk, race = rng.uniform(0.1, 0.6, 8000), np.array(["a", "b"] * 4000)
    frame = pd.DataFrame({"race": race, "label": (rng.random(8000) < risk) * 1, "score": risk + 0.3 * (race == "b")})
    (curve,) = audited(frame).to_dict()["curves"]
    excess = {name: np.subtract(*np.array(each["reliability"]).T).mean() for name, each in curve["groups"].items()}
    assert excess == pytest.approx({"a": 0, "b": 0.3}, abs=0.02)


def test_the_threshold_table_holds_scikit_learns_counts():
    frame = classified()
    (tn, fp), (fn, tp) = confusion_matrix(frame["label"], frame["score"] >= 0.5)
    (table,) = decision_tables(audited(frame).to_dict())
    assert table.sections[0][0] == [
        "overall",
        *map(str, (tp, fn, fp, tn)),
        f"{tp / (tp + fp):.0%}",
        f"{tn / (tn + fn):.0%}",
    ]


def test_a_gap_too_small_to_test_reaches_every_summary(outputs):
    found = {"few": [1] * 6 + [0] * 5, "many": [1] * 86 + [0] * 14}
    rows = [{"race": name, "label": 1, "score": 0.1 + 0.8 * hit} for name, hits in found.items() for hit in hits]
    rows += [{"race": name, "label": 0, "score": 0.1} for name in found for _ in range(8)]
    for name, text in outputs(audited(pd.DataFrame(rows))).items():
        assert re.search(r"misses more cases for race “few” than for “many”: Sensitivity 55\\?% against 86", text), name


def test_an_unlabelled_scanner_is_warned_of_and_never_cleared(outputs):
    source = classified(300).assign(domain="old", unfamiliar=0)
    alike = source.assign(domain="new", label=None, patient_id=range(300))
    for text in outputs(audited(pd.concat([source, alike], ignore_index=True), source="old")).values():
        assert "No labels on new, so the model is neither cleared nor faulted" in text
    texts = outputs(
        audited(pd.concat([source, alike.assign(unfamiliar=[1, 1, 0] * 100)], ignore_index=True), source="old")
    )
    for text in texts.values():
        assert in_order(text, "Warning: the model may not work on new.", "unlike any that the model was trained on")
    assert in_order(texts["report.html"], "67%", "fairdomain plan", "Signs that need no labels", "Called positive")


def test_an_explained_gap_is_given_with_its_explanation():
    rng = np.random.default_rng(0)
    race = np.repeat(["a", "b"], 400)
    hard = rng.random(800) < np.where(race == "a", 0.7, 0.3)
    frame = pd.DataFrame(
        {"race": race, "kind": np.where(hard, "hard", "easy"), "dice": rng.normal(0.9, 0.01, 800) - 0.2 * hard}
    )
    gap, adjusted, _ = summary_of(audited(frame, adjust_for="kind").to_dict()).findings
    assert in_order(gap, "less accurate outlines for race “a”", "Differences in kind account for all", "still a gap")
    assert re.search(r"is 0\.0[678]\d, and 0\.00\d .* among patients alike in kind", adjusted)


def test_an_inconclusive_audit_says_how_many_more_patients_it_needs():
    report = audited(measured({"a": 0.7, "b": 0.7}, n=30, spread=0.15)).to_dict()
    assert f"About {report['results'][0]['patients_needed']} more labelled patients" in summary_of(report).steps[0]


@pytest.mark.parametrize("value", [0.25, None])
def test_every_kind_of_finding_has_words_also_without_its_figures(value):
    report = audited(measured({"a": 0.7, "b": 0.7})).to_dict()
    about = {"domain": "all", "metric": "dice", "class_name": None, "attribute": "race", "group": "a", "against": "b"}
    listed = {
        name: [about | {"kind": kind, "value": value, "reference": value, "interval": None} for kind in kinds]
        for name, kinds in (("degraded", DEGRADED), ("warnings", WARNINGS))
    }
    findings = summary_of(report | {"headline": report["headline"] | listed | {"verdict": "degraded"}}).findings[:-1]
    assert len(set(findings)) == len(DEGRADED) + len(WARNINGS)
    assert not any("None" in finding for finding in findings)


def test_many_findings_are_one_short_table_with_the_worst_first(tmp_path, capsys):
    frame = many_findings(14)
    frame["score:f5"] = (frame["score:f5"] + np.random.default_rng(1).random(len(frame))) / 2  # poor, but for everyone
    audit = audited(frame, "sex")
    print_audit(audit)
    lines = capsys.readouterr().out.splitlines()
    rows = [line.split()[0] for line in lines if re.match(r"f\d+ ", line)]
    assert (len(rows), rows[:2]) == (14, ["f1", "f5"])
    assert len(lines) < 45
    assert max(map(len, lines)) <= 100

    save_audit(audit, tmp_path)
    assert in_order(
        words_of(tmp_path / "report.html"), "By finding, worst first", "One by one, worst first f1 disparity"
    )


def test_a_multi_label_report_gives_each_groups_share_of_the_sick_called_healthy(outputs):
    frame = many_findings(2)
    sick = frame[frame.filter(like="label:").any(axis=1)]
    missed = (sick.filter(like="score:") < 0.5).all(axis=1)
    texts, shares = outputs(audited(frame, "sex")), missed.groupby(sick["sex"]).mean()
    assert f"most often ({shares['female']:.0%}) those of sex “female”" in texts["terminal"]
    assert in_order(texts["report.html"], "in which the model found none", *(f"{share:.3f} (" for share in shares))


def test_a_volumes_metrics_have_names_and_units(outputs):
    facts = {
        "reference_pixels:liver": 9,
        "mask_depth": 4,
        "mask_row_mm": 1.0,
        "mask_column_mm": 1.0,
        "mask_slice_mm": 2.0,
    }
    scores = measured({"a": 0.7, "b": 0.8}).rename(columns={"dice": "dice:liver"})
    extra = {f"{name}:liver": scores["dice:liver"] for name in ("nsd", "volume_error", "hd95")}
    page = outputs(audited(scores.assign(**facts, **extra, nsd_tolerance=1.0)))["report.html"]
    assert all(
        words in page for words in ("Surface Dice (liver)", "Volume error (liver)", "Score in mL", "Score in mm")
    )


def test_a_comparisons_page_leads_with_the_loss_and_shows_scores_that_it_cannot_test(tmp_path, capsys):
    def compared(n):
        runs = {"old": measured({"a": 0.6, "b": 0.9}, n), "new": measured({"a": 0.6, "b": 0.6}, n, seed=1)}
        comparison = fairdomain_hf.compare({name: audited(frame) for name, frame in runs.items()}, resamples=100)
        save_comparison(comparison, tmp_path)
        print_comparison(comparison)
        return words_of(tmp_path / "comparison.html"), " ".join(capsys.readouterr().out.split())

    for text in compared(100):
        assert in_order(
            text, "new scores worse, and narrows a gap only by levelling down", "worsened from 0.750 to 0.600"
        )
    for text in compared(6):
        assert "Dice went from 0.750 to 0.600, which could not be tested" in text


def test_a_better_mean_does_not_hide_a_group_that_lost(capsys):
    sizes = {"few": 30, "many": 300}
    runs = {"old": measured({"few": 0.9, "many": 0.8}, sizes), "new": measured({"few": 0.85, "many": 0.95}, sizes)}
    print_comparison(fairdomain_hf.compare({name: audited(frame) for name, frame in runs.items()}, resamples=100))
    text = " ".join(capsys.readouterr().out.split())
    assert in_order(text, "may be worse for some patients", "scores better", "Dice may have worsened for race “few”")


def test_each_group_that_fares_worst_in_something_is_named():
    frame = measured({"a": 0.7, "b": 0.8}).assign(iou=measured({"a": 0.7, "b": 0.6})["dice"])
    findings = " ".join(summary_of(audited(frame).to_dict()).findings)
    assert "for race “a” than for “b”: Dice" in findings
    assert "for race “b” than for “a”: IoU" in findings
