"""No pass that was not earned: what makes a headline `degraded`, and what rules out `within_margin`."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fairdomain_hf
from fairdomain_hf import InputError
from tests.scoring.cohorts import classified, measured, pick, report, result

FAIR = {"a": 0.85, "b": 0.85}


def two_scanners(old, new, column="dice"):
    frames = {"old": measured(old), "new": measured(new, seed=1)}
    return pd.concat(each.assign(domain=name) for name, each in frames.items()).rename(columns={"dice": column})


def kinds(found, key="warnings"):
    return [each["kind"] for each in found["headline"][key]]


@pytest.mark.parametrize(("new", "verdict"), [(0.75, "degraded"), (0.82, "within_margin"), (0.95, "within_margin")])
def test_a_fall_beyond_the_margin_is_degraded_though_every_gap_is_small(new, verdict):
    headline = report(two_scanners(FAIR, {"a": new, "b": new}), source="old")["headline"]
    assert (headline["verdict"], headline["gap_verdict"]) == (verdict, "within_margin")


def test_without_named_roles_the_worse_domain_counts_whatever_its_name():
    (fall,) = report(two_scanners(FAIR, {"a": 0.7, "b": 0.8}))["headline"]["degraded"]
    assert (fall["domain"], fall["against"], fall["value"]) == ("new", "old", pytest.approx(0.75))


@pytest.mark.parametrize(("third", "roles"), [("", {}), ("third", {"source": "old", "target": "new"})])
def test_a_domain_outside_the_compared_pairs_cannot_hide(third, roles):
    frame = pd.concat([two_scanners(FAIR, FAIR), measured({"a": 0.4, "b": 0.4}).assign(domain=third)])
    assert [each["domain"] for each in report(frame, **roles)["headline"]["degraded"]] == [third or "unknown"]


def test_a_fall_follows_the_direction_of_the_column():
    rises = {"a": 0.95, "b": 0.95}
    found = report(two_scanners(FAIR, rises, "x"), values="x", lower_is_better="x", source="old")
    assert kinds(found, "degraded") == ["fall"]
    assert kinds(report(two_scanners(FAIR, rises, "x"), values="x", higher_is_better="x", source="old")) == []


def test_a_distance_falls_only_by_a_margin_of_its_own():
    frame = two_scanners(FAIR, FAIR).assign(hd95=lambda each: each["dice"] + (each["domain"] == "new"))
    assert kinds(report(frame, source="old"), "degraded") == []
    assert kinds(report(frame, source="old", margin="hd95=0.5"), "degraded") == ["fall"]


def with_healthy(frame, drawn, absent=1.0):
    """Each patient of `frame`, and as many healthy ones, on whom the model has drawn where `drawn` says."""
    healthy = frame.assign(patient_id="well" + frame["patient_id"], reference_pixels=0)
    return pd.concat([frame.assign(reference_pixels=9), healthy.assign(dice=np.where(drawn, 0, absent))])


@pytest.mark.parametrize("absent", [1.0, np.nan])
def test_false_outlines_count_between_domains_and_between_groups(absent):
    frame = two_scanners(FAIR, FAIR)
    (fall,) = report(with_healthy(frame, frame["domain"] == "new", absent), source="old")["headline"]["degraded"]
    assert (fall["metric"], fall["value"], fall["reference"]) == ("false_outlines", 1, 0)

    frame = measured(FAIR)
    found = report(with_healthy(frame, np.arange(200) < 30, absent))
    groups = pick(found["results"], metric="false_outlines")["groups"]
    assert [each["value"] for each in groups.values()] == pytest.approx([0.3, 0])
    assert (found["headline"]["verdict"], pick(found["results"], metric="dice")["verdict"]) == (
        "disparity",
        "within_margin",
    )
    assert report(with_healthy(frame, False, absent))["headline"]["verdict"] == "within_margin"


def test_a_floor_counts_false_outlines_and_is_not_carried_by_empty_references():
    for dice, drawn in ((0.9, True), (0.7, False)):  # with the healthy, 0.45 and 0.85
        frame = with_healthy(measured({"a": dice, "b": dice}), drawn)
        (floor,) = report(frame, require="dice=0.8")["headline"]["requirements"]
        assert (floor["outcome"], floor["value"]) == ("missed", pytest.approx(0.45 if drawn else 0.7))


def test_a_few_empty_references_do_not_stand_in_the_way_of_a_pass():
    assert report(with_healthy(measured(FAIR), False)[:206])["headline"]["verdict"] == "within_margin"


def test_ten_equal_sites_are_rarely_called_degraded():
    verdicts = []
    for seed in range(30):
        dice = np.random.default_rng(seed).beta(4, 2, 300)
        headline = report(pd.DataFrame({"domain": np.arange(300) % 10, "dice": dice}), (), resamples=100)["headline"]
        verdicts.append(bool(headline["degraded"] or headline["warnings"]))
    assert sum(verdicts) <= 3


def scanner(name, shift=0.0, separation=2.2):
    rng = np.random.default_rng(list(name.encode()))
    label = np.arange(1000) % 4 == 0
    score = expit(separation * (label - 0.5) + shift + rng.normal(size=1000))
    return pd.DataFrame({"domain": name, "label": 1 * label, "score": score})


@pytest.mark.parametrize("shift", [-0.8, 0.8])
def test_a_trade_of_sensitivity_for_specificity_condemns_only_a_named_target(shift):
    frame = pd.concat([scanner("a"), scanner("b", shift)])
    found = report(frame, ())
    assert (found["headline"]["verdict"], kinds(found)) == ("inconclusive", ["threshold_shift"] * 2)
    lost = "sensitivity" if shift < 0 else "specificity"
    assert pick(report(frame, (), source="a")["headline"]["degraded"], metric=lost)["domain"] == "b"


def test_many_sites_with_shifted_scores_are_not_condemned_for_a_chance_difference_in_auc():
    frame = pd.concat(scanner(f"site {n}", shift) for n, shift in enumerate(np.linspace(-0.8, 0.8, 10)))
    assert set(kinds(found := report(frame, (), resamples=100))) == {"threshold_shift"}
    assert kinds(found, "degraded") == []


def test_a_scanner_that_ranks_worse_is_degraded_without_roles():
    degraded = report(pd.concat([scanner("a", -0.9, 0.8), scanner("b")]), ())["headline"]["degraded"]
    assert {(each["domain"], each["metric"]) for each in degraded} == {("a", "auc"), ("a", "sensitivity")}


def test_small_healthy_audits_rarely_warn():
    warned = [kinds(report(classified(50, seed, separation=[2] * 3), resamples=100)) for seed in range(40)]
    assert sum(map(bool, warned)) <= 4


@pytest.mark.parametrize(("separation", "found"), [(0, ["chance"]), (-1, ["chance"]), (1.2, [])])
def test_a_classifier_at_chance_is_degraded(separation, found):
    assert kinds(report(classified(separation=[separation] * 3), ()), "degraded") == found


@pytest.mark.parametrize(
    ("unknown", "verdict"), [(0.7, "inconclusive"), (0.85, "within_margin"), (0.95, "within_margin")]
)
def test_patients_in_no_group_who_fare_worse_rule_out_a_pass(unknown, verdict):
    found = report(measured(FAIR | {"declined": unknown}))
    assert found["headline"]["verdict"] == found["results"][0]["verdict"] == verdict
    assert found["results"][0]["unknown"]["value"] == pytest.approx(unknown)


def test_a_large_gap_that_cannot_be_tested_reaches_the_headline():
    called = [1] * 6 + [0] * 5 + [1] * 86 + [0] * 14
    sick = pd.DataFrame({"race": ["few"] * 11 + ["many"] * 100, "label": 1, "score": 0.2 + 0.6 * np.array(called)})
    well = pd.DataFrame({"race": ["few", "many"] * 100, "label": 0, "score": 0.1})
    found = pick(report(pd.concat([sick, well]))["headline"]["warnings"], kind="untested_gap")
    assert (found["metric"], found["group"], found["value"]) == ("sensitivity", "few", pytest.approx(6 / 11))


@pytest.mark.parametrize(
    ("positives", "reason"), [(5, "under 6 positive patients"), (6, None), (37, "under 6 negative patients")]
)
def test_auc_is_tested_only_with_several_patients_of_each_class(positives, reason):
    few = classified(40, seed=1).assign(race="few", label=1 * (np.arange(40) < positives), patient_id=range(40))
    assert result(pd.concat([classified(200), few, few]))["groups"]["few"]["reason"] == reason


def test_an_inconclusive_verdict_says_how_many_more_patients_settle_it():
    needed = result(measured({"a": 0.5, "b": 0.51}, n=30, spread=0.1))["patients_needed"]
    # An interval of 2 x 1.96 x 0.1 x sqrt(2 / n) is 0.05 long at n = 123 a group.
    assert needed == pytest.approx(2 * (123 - 30), rel=0.35)
    assert result(measured({"a": 0.5, "b": 0.51}, n=30 + needed // 2, spread=0.1))["verdict"] != "inconclusive"


@pytest.mark.parametrize(("column", "worst"), [("iou", "low"), ("dice:cup", "low"), ("hd95:cup", "high")])
def test_a_column_named_as_a_metric_has_its_direction_unless_told_otherwise(column, worst):
    frame = measured({"low": 0.2, "high": 0.4}).rename(columns={"dice": column})
    assert result(frame, values=column)["worst_group"] == worst
    assert result(frame, values=column, lower_is_better=column)["worst_group"] == "high"
    assert result(frame, values=column, higher_is_better=column)["worst_group"] == "low"


@pytest.mark.parametrize("column", ["logloss", "dice_loss", "quality", "size", "calibration_bias"])
def test_any_other_column_is_asked_about(column):
    with pytest.raises(InputError, match=f"better in {column}.*--higher-is-better or --lower-is-better"):
        report(measured(FAIR).rename(columns={"dice": column}), values=column)


def unlabelled(means, **columns):
    return measured(means, seed=2).rename(columns={"dice": "confidence:cup"}).assign(domain="new", **columns)


def test_an_unlabelled_domain_is_shown_beside_the_source_and_never_passes():
    source = measured(FAIR).assign(domain="old", **{"confidence:cup": lambda each: each["dice"]})
    alike = report(pd.concat([source, unlabelled(FAIR)]))
    assert (alike["headline"]["verdict"], alike["headline"]["gap_verdict"], kinds(alike)) == (
        "inconclusive",
        "within_margin",
        [],
    )
    assert [(each["name"], each["labels"]) for each in alike["domains"]] == [("old", "all"), ("new", "none")]
    worse = report(pd.concat([source, unlabelled({"a": 0.85, "b": 0.77})]))
    assert pick(worse["signals"], domain="new")["groups"]["b"]["value"] == pytest.approx(0.77)
    assert [(each["kind"], each["group"]) for each in worse["headline"]["warnings"]] == [
        ("signal_shift", "b"),
        ("signal_gap", "b"),
    ]


@pytest.mark.parametrize(("share", "found"), [(0.04, []), (0.6, ["unfamiliar"])])
def test_predictions_alone_warn_of_unfamiliar_images(share, found):
    frame = classified(100).drop(columns="label").assign(unfamiliar=1 * (np.arange(100) < 100 * share))
    saved = fairdomain_hf.audit(frame, "race", resamples=100).to_dict()
    assert (saved["headline"]["verdict"], kinds(saved), saved["results"]) == ("inconclusive", found, [])
    assert pick(saved["signals"], metric="called_positive")["overall"] == pytest.approx((frame["score"] >= 0.5).mean())
