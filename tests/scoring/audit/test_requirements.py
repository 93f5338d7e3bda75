"""A floor is met, missed or not shown."""

import json

import numpy as np
import pandas as pd
import pytest

import fairdomain_hf
from fairdomain_hf import InputError
from fairdomain_hf.reports.audit.findings import summary_of
from tests.scoring.cohorts import classified, measured, report


def only(frame, attributes="race", **options):
    (requirement,) = report(frame, attributes, **options)["headline"]["requirements"]
    return requirement


# With 200 patients and a spread of 0.08, an interval reaches 0.011 to each side.
@pytest.mark.parametrize(
    ("mean", "outcome", "verdict"),
    [
        (0.83, "met", "within_margin"),
        (0.805, "not_shown", "inconclusive"),
        (0.795, "not_shown", "inconclusive"),
        (0.77, "missed", "degraded"),
    ],
)
@pytest.mark.parametrize("higher", [True, False])
def test_the_interval_decides(mean, outcome, verdict, higher):
    frame, require = measured({"a": mean, "b": mean + 0.003}, 200, 0.08), {"Dice": 0.8}
    if not higher:
        frame, require = frame.assign(**{"hd95:cup": 1 - frame.pop("dice")}), {"hd95:cup": 0.2}
    headline = report(frame, require=require)["headline"]
    (found,) = headline["requirements"]
    assert (found["outcome"], found["group"], headline["verdict"]) == (outcome, "a", verdict)
    assert found["value"] == pytest.approx(mean if higher else 1 - mean)
    assert np.ptp(found["interval"]) == pytest.approx(0.022, abs=0.005)


def test_a_shortfall_that_one_group_of_many_could_have_by_chance_is_not_a_miss():
    low = measured({"low": 0.785}, 200, 0.08)  # 2.7 standard errors below the floor
    assert only(low, (), require="dice=0.8")["outcome"] == "missed"
    many = pd.concat([low, measured({f"g{i}": 0.82 for i in range(30)}, 30, 0.08)])
    assert only(many, require="dice=0.8")["outcome"] == "not_shown"


def test_no_floor_is_met_by_a_sample_that_could_have_missed_the_failures():
    # If 12% of patients score 0, the mean is 0.79, and one sample of 20 in 13 holds none of them.
    assert only(measured({"a": 0.9}, 20, 0.01), require="dice=0.8")["outcome"] == "not_shown"
    assert only(measured({"a": 0.9}, 30, 0.01), require="dice=0.8")["outcome"] == "met"


def test_an_unlabelled_domain_meets_no_floor():
    old = classified().assign(domain="old")
    found = only(pd.concat([old, old.assign(domain="new", label=None)]), require="auc=0.6")
    assert (found["outcome"], found["domain"], found["value"]) == ("not_shown", "new", None)


@pytest.mark.parametrize(("bias", "outcome"), [(-0.2, "missed"), (0, "met"), (0.2, "missed")])
def test_a_bias_is_held_to_its_floor_on_both_sides(bias, outcome):
    frame = pd.DataFrame({"label": [0, 1] * 500, "score": np.tile([0.25, 0.75], 500) + bias})
    assert only(frame, (), require="calibration_bias=0.05")["outcome"] == outcome


def test_each_requirement_has_its_own_record_and_a_class_its_own_floor():
    frame = measured({"a": 0.9, "b": 0.9})
    frame = frame.assign(**{"dice:cup": frame["dice"] - 0.2, "dice:rim": frame.pop("dice")})
    found = report(frame, require="dice=0.8,dice:cup=0.75")["headline"]["requirements"]
    assert [(each["name"], each["floor"], each["class_name"], each["outcome"]) for each in found] == [
        ("dice", 0.8, "rim", "met"),
        ("dice:cup", 0.75, "cup", "missed"),
    ]


def test_a_saved_requirement_does_not_name_or_score_a_few_patients():
    frame = measured({"a": 0.9, "b": 0.9, "rare": 0.5}, n={"a": 100, "b": 100, "rare": 3})
    audit = fairdomain_hf.audit(frame, "race", require="dice=0.8", resamples=100)
    (true,), (saved,) = (audit.to_dict(withhold)["headline"]["requirements"] for withhold in (False, True))
    assert (true["outcome"], true["group"], true["value"]) == ("not_shown", "rare", pytest.approx(0.5))
    assert (saved["outcome"], saved["attribute"], saved["group"], saved["value"]) == ("not_shown", "race", None, None)
    assert "rare" not in json.dumps(audit.to_dict())
    summary = summary_of(audit.to_dict())
    assert "cannot show that the model meets every requirement" in summary.headline
    assert "Dice of 0.800 is not shown for a small group by race" in summary.findings[0]


@pytest.mark.parametrize(
    ("require", "cause"), [("auc=0.8", "metrics are"), ("dice=80", "fraction"), ("dice=0,8", "point")]
)
def test_a_floor_that_could_never_bind_is_refused(require, cause):
    with pytest.raises(InputError, match=cause):
        report(measured({"a": 0.85}), require=require)


@pytest.mark.parametrize(
    ("column", "better", "values", "floor", "is_refused"),
    [
        ("dice", "higher", [30, 50], 0.8, True),
        ("accuracy", "higher", [30, 50], 0.8, True),
        ("accuracy", "higher", [0, 100], 0.8, True),
        ("accuracy", "higher", [30, 50], 80, False),
        ("accuracy", "higher", [0.3, 0.5], 80, True),
        ("error", "lower", [0.1, 0.3], 10, True),
        ("error", "lower", [10, 30], 0.1, True),
        ("error", "lower", [0.2, 3], 0.5, False),
        ("error", "lower", [0.2, 0.9], 2, False),
        ("hd95", "lower", [10, 30], 1, False),
    ],
)
def test_a_floor_on_another_scale_than_its_column_is_refused(column, better, values, floor, is_refused):
    frame = pd.DataFrame({column: values * 20})
    options = {"values": column, f"{better}_is_better": column, "require": {column: floor}}
    if is_refused:
        with pytest.raises(InputError, match="fraction"):
            report(frame, (), **options)
    else:
        assert only(frame, (), **options)["value"] == pytest.approx(np.mean(values))
