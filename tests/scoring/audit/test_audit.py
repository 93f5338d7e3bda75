"""How tables are understood: defaults that must not invent a gap, and refusals."""

import json

import numpy as np
import pandas as pd
import pytest

import fairdomain_hf
from fairdomain_hf import InputError
from fairdomain_hf.scoring import score_masks
from tests.scoring.cohorts import CLASSES, classified, disc, measured, pick, report, result


def test_spellings_ids_and_unknown_groups():
    frame = pd.DataFrame({"patient_id": ["007", "7", "7", "8"], "race": ["White", "white", "White ", "n/a"]})
    audit = fairdomain_hf.audit(frame.assign(dice=[0.5, 0.6, 0.7, 1.0]), ["Race"])
    (found,) = audit.to_dict(withhold=False)["results"]
    assert (found["n"], found["n_unknown"], found["overall"]) == (4, 1, pytest.approx(0.7))
    assert list(found["groups"]) == ["white"]
    assert (found["groups"]["white"]["n_patients"], found["groups"]["white"]["value"]) == (2, pytest.approx(0.6))


def test_row_order_and_label_words_change_nothing():
    frame = classified(200)
    expected = result(frame)
    found = result(frame.sample(frac=1, random_state=0).assign(label=frame["label"].map({0: "No", 1: "YES"})))
    assert (found["overall"], *found["gap_interval"]) == pytest.approx((expected["overall"], *expected["gap_interval"]))
    assert result(frame, positive_label=0)["overall"] == pytest.approx(1 - expected["overall"])


def test_one_patient_with_many_images():
    found = fairdomain_hf.audit(classified(120).assign(patient_id="x"), "race", resamples=100).to_dict(withhold=False)
    assert {each["verdict"] for each in json.loads(json.dumps(found, allow_nan=False))["results"]} == {
        "inconclusive",
        None,
    }


def test_no_attribute_gives_overall_scores():
    found = report(classified(100), ())
    assert [(each["attribute"], each["groups"], each["verdict"]) for each in found["results"]] == [(None, {}, None)] * 7


def test_scores_outside_0_to_1_get_auc_alone_unless_a_threshold_is_given():
    frame = classified(100).assign(score=lambda each: each["score"] * 100)
    assert [each["metric"] for each in report(frame)["results"]] == ["auc"]
    sensitivity = pick(report(frame, threshold=30)["results"], metric="sensitivity")
    assert sensitivity["overall"] == pytest.approx((frame.query("label == 1")["score"] >= 30).mean())


def test_a_group_with_one_class_is_shown_with_the_reason():
    frame = classified(400)
    frame.loc[frame["race"] == "asian", "label"] = 0
    found = result(frame, margin=0.9)
    asian = found["groups"]["asian"]
    assert (asian["value"], asian["reason"], asian["prevalence"]) == (None, "only one class", 0)
    assert (found["verdict"], found["reason"]) == ("inconclusive", "a group could not be tested")


def test_the_finding_names_the_pair_that_the_evidence_is_for():
    frame = measured({"a": 0.5, "b": 0.55, "few": 0.56}, n={"a": 500, "b": 500, "few": 20}, spread=0.1)
    found = result(frame)
    assert (found["best_group"], found["surest_pair"]) == ("few", ["a", "b"])


def test_more_empty_references_in_one_group_are_no_disparity():
    frame = measured({"a": 0.7, "b": 0.7}).assign(reference_pixels=25, mask_height=10, mask_width=10)
    empty = frame[:100].assign(dice=1.0, reference_pixels=0, patient_id=range(100))
    found = result(pd.concat([frame, empty]))
    group = found["groups"]["a"]
    assert (group["value"], group["empty_share"], group["structure_size"]) == pytest.approx((0.85, 0.5, 0.25))
    assert found["non_empty"]["groups"]["a"]["value"] == pytest.approx(0.7)
    assert (found["verdict"], found["gap"]) == ("within_margin", pytest.approx(0))


def test_hd95_in_pixels_is_not_compared_across_image_sizes():
    def cases(spacings):
        scores = [
            score_masks(disc(4 * k, 9 * k, 0, 24 * k), disc(4 * k, 9 * k, k, 24 * k), CLASSES, spacings[k - 1])
            for k in (1, 2)
        ]
        return pd.DataFrame([scores[0] | {"race": "a"}] * 20 + [scores[1] | {"race": "b"}] * 20)

    def hd95(frame):
        return pick(report(frame)["results"], metric="hd95", class_name="cup")

    pixels = hd95(cases([None, None]))
    assert (pixels["unit"], pixels["gap"], pixels["verdict"]) == ("px", None, "inconclusive")
    assert "image sizes" in pixels["reason"]
    millimetres = hd95(cases([(3, 3), (1.5, 1.5)]))
    assert (millimetres["unit"], millimetres["overall"], millimetres["verdict"]) == ("mm", 3, "within_margin")
    assert hd95(cases([(1, 1), None]))["overall"] is None
    changes = report(cases([None, None]).rename(columns={"race": "domain"}), ())["changes"]
    assert pick(changes, metric="hd95", class_name="cup")["overall"] is None


def test_per_case_numbers_and_their_direction():
    frame = measured({"a": 0.2, "b": 0.4}).rename(columns={"dice": "x"})
    frame = frame.assign(abs_error=frame["x"], percent=100 * frame["x"])
    results = report(frame, values="x,abs_error,percent", higher_is_better="x,percent", lower_is_better="abs_error")[
        "results"
    ]
    assert [each["worst_group"] for each in results] == ["a", "b", "a"]
    assert [each["equity_scaled"] for each in results] == [pytest.approx(0.25), None, None]
    assert result(frame, values="x", lower_is_better="x")["worst_group"] == "b"


def test_class_means_and_intersections():
    frame = measured({"a": 0.6, "b": 0.8}, spread=0).assign(sex=["f", "m"] * 100)
    found = report(frame.rename(columns={"dice": "dice:cup"}).assign(**{"dice:rim": 0.9}), ["race*sex"])
    assert list(found["results"][0]["groups"]) == ["a & f", "a & m", "b & f", "b & m"]
    mean = pick(found["summaries"], kind="class_mean")
    assert (mean["overall"], mean["groups"]["a & f"]) == pytest.approx((0.8, 0.75))


def test_a_split_can_be_chosen_and_mixed_splits_are_noted():
    frame = classified(100).assign(split=["train", "Test"] * 50)
    assert result(frame, split="test")["n"] == 50
    assert "several splits" in report(frame)["notes"][0]


def test_splits_ids_and_headers_are_spelled_as_in_a_dataset():
    frame = pd.DataFrame({"Patient.ID": ["P1", "p1", "p2"], "split": ["test", "Testing", "val"], "overlap": 0.5})
    found = result(frame, (), split="test", columns="dice=overlap")
    assert (found["n"], found["n_patients"]) == (2, 1)


def test_missing_scores_are_left_out_only_on_request():
    frame = classified(100)
    frame.loc[7, "score"] = np.nan
    with pytest.raises(InputError, match=r"row 7: score is missing.*--skip-missing"):
        report(frame)
    found = report(frame, skip_missing=True)
    assert (found["results"][0]["n"], found["notes"][0][:13]) == (99, "1 of 100 rows")


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({"label": ["cat", "dog"] * 150}, {}, "unclear which is positive.*--positive-label"),
        ({"label": ["0", "1", "2"] * 100}, {}, "3 labels .* but one score"),
        ({"label": ["0", "1", ""] * 100}, {}, "row 2: label is missing"),
        ({"race": range(300)}, {}, "'race' has 300 groups.*--bins"),
        ({}, {"attributes": "sex"}, "no column 'sex'"),
        ({}, {"columns": {"prob": "score"}}, "nothing to score"),
        ({}, {"target": ["slo"]}, "slo: there is no such domain"),
        ({}, {"margin": {"hd95": 2}}, "--margin names 'hd95'"),
        ({}, {"resamples": 10**9}, "--resamples"),
        ({}, {"margin": "0.05,auc=0"}, "--margin.*above zero"),
        ({}, {"spacing": "0,5mm"}, "--spacing"),
        ({}, {"treshold": 0.3}, "Did you mean --threshold"),
    ],
)
def test_refusals_name_the_cause(change, options, cause):
    with pytest.raises(InputError, match=cause):
        report(classified(300).assign(**change), **options)


@pytest.mark.parametrize("options", [{"values": "dice:aorta,dice:liver"}, {}])
def test_a_missing_score_costs_no_other_its_case(options):
    frame = pd.DataFrame({"dice:aorta": [0.9, 0.5, None] * 20, "dice:liver": [0.95, None, None] * 20})
    found = report(frame, (), skip_missing=True, **options)
    assert [(round(each["overall"], 9), each["n_scored_patients"]) for each in found["results"]] == [
        (0.7, 40),
        (0.95, 20),
    ]
    assert [note[:13] for note in found["notes"][:2]] == ["20 of 60 rows", "Some rows lac"]


def test_an_organ_in_neither_mask_is_no_missing_score():
    columns = {"dice:aorta": [0.9, 0.5] * 20, "dice:spleen": [0.8, None] * 20}
    frame = pd.DataFrame(columns | {"reference_pixels:aorta": 9, "reference_pixels:spleen": [9, 0] * 20})
    assert [each["overall"] for each in report(frame, ())["results"]] == pytest.approx([0.7, 0.8, 0])  # none is false


def test_a_cell_is_read_in_the_light_of_every_domain():
    frame = (
        measured({"F": 0.8, "female": 0.8}).assign(domain=["NA"] * 100 + ["EU"] * 100).rename(columns={"race": "sex"})
    )
    assert [(each["domain"], *each["groups"]) for each in report(frame, "sex")["results"]] == [
        ("EU", "female"),
        ("NA", "female"),
    ]


def test_rows_of_one_file_are_one_patient_within_a_domain():
    frame = pd.DataFrame({"file_name": ["1.png", "1.png", "2.png", "1.png"], "domain": list("aaab"), "dice": 0.5})
    assert [each["n_patients"] for each in report(frame, ())["domains"]] == [2, 1]
