"""No sum or difference of saved figures gives the score or label of 1 to 4 patients.

The tests act as a reader would: they find the cases that each figure sums, and solve by brute force.
"""

import json
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import fairdomain_hf
from fairdomain_hf.reports import save_audit, save_comparison
from fairdomain_hf.scoring.disclosure import SavedSets, count_text, nameable_groups
from fairdomain_hf.scoring.disclosure.grouping import DomainSums, safe_domain
from fairdomain_hf.scoring.disclosure.saved_sums import SavedSums
from tests.scoring.cohorts import classified, measured, pick

ATTRIBUTES = ["race", "sex", "age", "race*sex"]
BITS = 40


def is_exposed(sums, patients):
    """Whether a combination of the sums, a row each, rests on 1 to 4 patients. Every four of them are tried."""
    if not len(sums):
        return False
    sums = np.array(sums, dtype=float)
    cells = np.unique(sums.T, axis=0, return_inverse=True)[1]
    # A combination is equal on cases that every sum treats alike, so those of five patients cannot be part of it.
    suspects = np.flatnonzero(pd.Series(patients).groupby(cells).transform("nunique") < 5)
    owners = [suspects[patients[suspects] == patient] for patient in np.unique(patients[suspects])]
    if not owners:
        return False
    free = np.eye(len(patients) + 8)  # spare rows pad the patients to two cases each
    free[: len(patients), : len(patients)] -= np.linalg.pinv(sums, rcond=1e-10) @ sums
    padded = np.array([[*cases, -1][:2] for cases in owners])
    chosen = padded[list(combinations(range(len(owners)), min(4, len(owners)))), :].reshape(-1, 2 * min(4, len(owners)))
    chosen = np.where(chosen < 0, len(patients) + np.arange(chosen.shape[1]), chosen)
    blocks = free[chosen[:, :, None], chosen[:, None, :]]
    return bool((np.linalg.eigvalsh(blocks[np.linalg.det(blocks) < 1e-8])[:, 0] < 1e-9).any())


def cohort(rng, n=2 * BITS):
    """Rare and unknown groups, and a few patients with two cases."""

    def draw(names, weights):
        return rng.choice(names, n, p=rng.dirichlet(weights))

    frame = pd.DataFrame(
        {
            "race": draw(["a", "b", "c", "d", ""], [12, 9, 2, 0.4, 0.5]),
            "sex": draw(["female", "male", ""], [10, 10, 0.4]),
            "age": draw(["30", "70", ""], [10, 10, 0.6]),
            "patient_id": np.arange(n),
        }
    )
    return frame.iloc[[*range(n - 4), *range(4)]].reset_index(drop=True)


def signed(rng):
    """Each case's Dice is its own power of two, so a mean spells out which cases it holds."""
    frame = cohort(rng)
    powers, pixels = 0.5 ** np.arange(1, BITS + 1), 9 * (rng.random(len(frame)) > rng.choice([0, 0.04, 0.2]))
    columns = {"dice:x": np.r_[powers, 0 * powers], "dice:y": np.r_[0 * powers, powers]}
    return frame.assign(**columns, **{"reference_pixels:x": pixels, "reference_pixels:y": pixels})


def cases_of(*means):
    for count in range(1, 2 * BITS + 1):
        totals = np.array(means) * count * 2.0**BITS
        bits = "".join(f"{round(total):0{BITS}b}" for total in totals)
        if np.allclose(totals, totals.round(), rtol=0, atol=0.01) and (len(bits), bits.count("1")) == (2 * BITS, count):
            return np.array(list(bits)) == "1"
    raise AssertionError(f"{means} are the means of no set of cases.")


def means_in(report, domain, class_name):
    """Every mean Dice of one class in one domain, in a fixed order."""
    report = {key: [each for each in report[key] if each["metric"] == "dice"] for key in ("results", "changes")}
    found = []
    for whole in (each for each in report["results"] if (each["domain"], each["class_name"]) == (domain, class_name)):
        for result in filter(None, [whole, whole["non_empty"]]):
            found += [
                result["overall"],
                *(each["value"] for each in [*result["groups"].values(), result["unknown"]] if each),
            ]
    for change in (each for each in report["changes"] if each["class_name"] == class_name):
        end = "before" if change["source"] == domain else "after"
        found += [each[end] for each in [change["overall"], change["scores"], *change["groups"].values()] if each]
    return [value for value in found if value is not None]


def leaks(report, frame):
    def in_domain(domain, part):
        sums = [cases_of(*means) for means in set(zip(*(means_in(report, domain, name) for name in "xy"), strict=True))]
        return is_exposed(sums, part["patient_id"].to_numpy())

    return any(in_domain(*each) for each in frame.groupby("domain"))


def test_the_saved_means_of_random_tables_determine_no_few_patients():
    rng, unprotected, shown = np.random.default_rng(0), 0, []
    for _ in range(6):
        frame = pd.concat([signed(rng).assign(domain=name) for name in ("new", "old")], ignore_index=True)
        audit = fairdomain_hf.audit(frame, ATTRIBUTES, resamples=100, ids_within="domain")
        saved, true = json.loads(json.dumps(audit.to_dict())), audit.to_dict(withhold=False)
        assert not leaks(saved, frame)
        unprotected += leaks(true, frame)
        assert [each["verdict"] for each in saved["results"]] == [each["verdict"] for each in true["results"]]
        assert saved["headline"]["verdict"] == true["headline"]["verdict"]
        dice = [each for each in saved["results"] if each["metric"] == "dice"]
        bases = [each["non_empty"] or each for each in dice if "*" not in each["attribute"]]
        shown += [each["gap"] is not None and each["overall"] is not None for each in bases]
    assert unprotected == 6
    assert np.mean(shown) > 0.9  # withholding everything would be safe too


@pytest.mark.parametrize("classes", [2, 3])
def test_a_classifiers_counts_determine_no_few_patients_label_or_call(classes):
    """What is saved of a group is a sum of labels or of calls, over its cases or over those of one class."""
    rng = np.random.default_rng(classes)
    for number in range(8):
        frame = cohort(rng, 90)
        labels = rng.choice(classes, len(frame), p=rng.dirichlet([8, *[2] * (classes - 1)]))
        labels[:classes] = range(classes)
        scores = dict(
            zip((f"score:{name}" for name in range(classes)), rng.dirichlet([1] * classes, len(frame)).T, strict=True)
        )
        audit = fairdomain_hf.audit(frame.assign(label=labels, **scores), ATTRIBUTES, resamples=100)
        (domain,) = audit.domains.values()
        shown, sums = safe_domain(domain, ATTRIBUTES, DomainSums(domain)).shown, {}
        for (attribute, metric, name, _), each in shown.items():
            if metric in ("sensitivity", "specificity"):
                blocks = each.groups.values() if attribute else [np.ones(len(frame), dtype=bool)]
                sums.setdefault(name, []).extend(rows & each.measure.counted for rows in blocks)
        assert not any(is_exposed(each, domain.patients) for each in sums.values())
        if number < 2:
            check_that_the_figures_are_such_sums(audit, shown, sums, labels, np.argmax(list(scores.values()), axis=0))


def check_that_the_figures_are_such_sums(audit, shown, sums, labels, calls):
    for result in audit.to_dict()["results"]:
        if result["metric"] not in ("sensitivity", "specificity", "ppv", "npv"):
            continue
        sick, called = (each == int(result["class_name"] or 1) for each in (labels, calls))
        span = np.array(sums[result["class_name"]], dtype=float)
        for name, group in result["groups"].items():
            if group["value"] is None:
                assert group["prevalence"] is None or group["n_scored_patients"] == 0
                continue
            rows = shown[result["attribute"], result["metric"], result["class_name"], False].groups[
                group.get("pooled", name)
            ]
            counted = {"sensitivity": sick, "specificity": ~sick, "ppv": called, "npv": ~called}[result["metric"]]
            assert group["value"] == pytest.approx((sick == called)[rows & counted].mean())
            if group["prevalence"] is not None or result["metric"] in ("ppv", "npv"):
                assert group["prevalence"] in (None, pytest.approx(sick[rows].mean()))
                assert np.linalg.matrix_rank([*span, rows & sick, rows & ~sick]) == np.linalg.matrix_rank(span)


def test_the_ledger_agrees_with_brute_force():
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(80):
        patients = rng.permutation([*range(18), *range(4)])
        sums = [np.ones(22, dtype=bool), *(rng.random((rng.integers(5, 11), 22)) < 0.5)]
        saved = SavedSums.empty(patients)
        for rows in sums:
            saved = saved.with_sum(rows)
        outcomes.append(bool(saved.exposed))
        assert outcomes[-1] == is_exposed(sums, patients)
    assert 0.2 < np.mean(outcomes) < 0.8


def saved_text(audit, folder):
    save_audit(audit, folder)
    return "".join(
        (folder / name).read_text("utf-8") for name in ("audit.json", "report.html", "tables.md", "tables.tex")
    )


def test_a_lone_patient_joins_the_largest_group_unnamed_and_the_finding_stays(tmp_path):
    frame = measured({"many": 0.8, "fewer": 0.7, "lone": 0.1}, n={"many": 99, "fewer": 50, "lone": 1})
    audit = fairdomain_hf.audit(frame, "race", resamples=100)
    result = audit.to_dict()["results"][0]
    values = {name: (group["n"], group["value"]) for name, group in result["groups"].items()}
    assert values == {"fewer": (50, pytest.approx(0.7)), "many + others": (100, pytest.approx(0.793))}
    assert (result["gap"], result["gap_all_groups"]) == pytest.approx((0.093, 0.093))
    assert (result["verdict"], result["surest_pair"]) == ("disparity", ["fewer", "many + others"])
    assert "lone" not in saved_text(audit, tmp_path).replace("alone", "")
    assert audit.to_dict(withhold=False)["results"][0]["groups"]["lone"]["value"] == pytest.approx(0.1)


def test_the_true_groups_p_value_is_saved_with_one_digit_and_never_smaller():
    frame = measured({"a": 0.8, "b": 0.77, "lone": 0.1}, n={"a": 99, "b": 50, "lone": 1}, spread=0.05)
    audit = fairdomain_hf.audit(frame, "race", resamples=100)
    true, saved = (audit.to_dict(withhold)["results"][0]["p_value"] for withhold in (False, True))
    assert true < saved == float(f"{saved:.0e}") < 2 * true


def test_small_groups_that_hide_one_another_cost_the_large_ones_nothing():
    frame = measured({"a": 0.8, "b": 0.7, "c": 0.1, "d": 0.4}, n={"a": 50, "b": 50, "c": 3, "d": 3})
    result = fairdomain_hf.audit(frame, "race", resamples=100).to_dict()["results"][0]
    assert {name: group["value"] for name, group in result["groups"].items()} == pytest.approx({"a": 0.8, "b": 0.7})
    assert (result["n_unknown"], result["unknown"]["value"]) == (6, pytest.approx(0.25))


def test_a_patient_of_unknown_sex_costs_an_intersection_none_of_its_groups():
    frame = measured({"a": 0.8, "b": 0.7}, n={"a": 51, "b": 20}).assign(sex=["", *["f", "f", "f", "m", "m"] * 14])
    results = fairdomain_hf.audit(frame, "race,sex,race*sex", resamples=100).to_dict()["results"]
    shown = {name: group["n"] for name, group in results[2]["groups"].items() if group["value"]}
    assert shown == {"a & f + others": 31, "a & m": 20, "b & f": 12, "b & m": 8}


def test_a_table_with_nothing_small_is_saved_as_it_is():
    audit = fairdomain_hf.audit(classified(400).assign(sex=["f", "m"] * 200), "race,sex,race*sex", resamples=100)
    saved, true = audit.to_dict(), audit.to_dict(withhold=False)
    for result in [*saved["results"], *true["results"]]:
        for record in [result, *result["groups"].values()]:
            record.pop("confusion", None)  # a count of 1 to 4 is never written out
    assert {key: saved[key] for key in true} == true


@pytest.mark.parametrize("group", ["rare", ""])
def test_nothing_but_totals_depends_on_whose_diagnosis_is_a_lone_patients(group):
    """The lone patient swaps label and score with one of the group that hides them."""
    frame = classified(200).sort_values(["race", "label"], ignore_index=True)
    frame.loc[0, "race"] = group
    swapped = frame.copy()
    swapped.loc[[0, 199], ["label", "score"]] = frame.loc[[199, 0], ["label", "score"]].to_numpy()

    def figures(table):
        results = fairdomain_hf.audit(table, "race", resamples=100).to_dict()["results"]
        exact = ("value", "n", "n_scored_patients", "prevalence", "selection_rate")
        return [[group[key] for key in exact if key in group] for each in results for group in each["groups"].values()]

    assert frame.loc[0, "label"] != frame.loc[199, "label"]
    for one, other in zip(figures(frame), figures(swapped), strict=True):
        assert one == pytest.approx(other)


def test_a_group_with_two_positives_loses_its_sensitivity_and_keeps_its_specificity():
    frame = classified(400)
    asian = frame.index[(frame["race"] == "asian") & (frame["label"] == 1)]
    frame = frame.drop(asian[2:])
    results = fairdomain_hf.audit(frame, "race", resamples=100).to_dict()["results"]
    groups = {metric: pick(results, metric=metric)["groups"] for metric in ("sensitivity", "specificity", "ppv", "auc")}
    called, is_asian = frame["score"] >= 0.5, frame["race"] == "asian"
    assert groups["specificity"]["asian"]["value"] == pytest.approx(1 - called[is_asian & (frame["label"] == 0)].mean())
    assert [groups["specificity"]["asian"][key] for key in ("prevalence", "selection_rate", "n_scored_patients")] == [
        None
    ] * 3
    assert [groups[metric]["asian"]["value"] for metric in ("sensitivity", "ppv", "auc")] == [None] * 3
    pooled = (frame["race"] != "black") & (frame["label"] == 1)
    assert groups["sensitivity"]["white + others"]["value"] == pytest.approx(called[pooled].mean())


def test_a_domain_that_lacks_one_of_anothers_patients_does_not_count_its_labels():
    old = classified(200).assign(domain="a")

    def prevalences(new):
        results = fairdomain_hf.audit(pd.concat([old, new.assign(domain="b")]), "race", resamples=100).to_dict()[
            "results"
        ]
        assert pick(results, domain="b", metric="sensitivity")["overall"] is not None
        return [pick(results, domain=name, metric="auc")["prevalence"] for name in "ab"]

    assert prevalences(old) == pytest.approx([old["label"].mean()] * 2)
    assert prevalences(old[1:]) == [pytest.approx(old["label"].mean()), None]


@pytest.mark.parametrize("label", [0, 1])
def test_a_domain_of_three_patients_shows_nothing(label, tmp_path):
    frame = pd.concat(
        [classified(100).assign(domain="big"), classified(3).assign(domain="tiny", label=label, patient_id=list("xyz"))]
    )
    audit = fairdomain_hf.audit(frame, "race", resamples=100)
    saved = audit.to_dict()
    tiny = [each for each in saved["results"] if each["domain"] == "tiny"]
    assert {(each["overall"], each["n"], each.get("prevalence"), len(each["groups"])) for each in tiny} == {
        (None, None, None, 0)
    }
    assert all("withheld" in each["overall_reason"] for each in tiny)
    assert {each["scores"]["after"] for each in saved["changes"]} == {None}
    assert "tiny: fewer than 5 patients" in saved_text(audit, tmp_path)


@pytest.mark.parametrize("metric", ["dice", "auc"])
def test_raw_and_adjusted_gaps_do_not_give_back_a_patient_of_a_rare_kind(metric):
    frame = measured({"a": 0.8, "b": 0.7}) if metric == "dice" else classified(200, 0, (0.5, 0.5, 0), (0.3, 2, 0))
    own = frame[(frame["race"] == frame["race"].min()) & (frame.get("label", 1) == 1)]
    frame["kind"] = np.where(frame.index == own.index[0], "rare", "usual")
    audit = fairdomain_hf.audit(frame, "race", adjust_for="kind", resamples=100)
    true, saved = (audit.to_dict(withhold)["results"][0]["adjusted"] for withhold in (False, True))
    assert (saved["groups"], saved["overlap"], saved["verdict"]) == ({}, None, true["verdict"])
    # Twice the range over the fewest patients, rounded up to one digit.
    if metric == "dice":
        step = np.ceil(1000 * 2 * np.ptp(frame["dice"]) / 100) / 1000
    else:
        step = np.ceil(100 * 2 / frame.groupby(["race", "label"]).size().min()) / 100
    expected = [step * round(each / step) for each in (true["gap"], *true["gap_interval"])]
    assert [saved["gap"], *saved["gap_interval"]] == pytest.approx(expected)


def test_an_explanations_share_says_no_more_than_its_rounded_gap():
    frame = measured({"a": 0.8, "b": 0.75}, n=200).assign(kind=np.repeat(["hard", "easy"] * 2, [40, 160, 160, 40]))
    frame["dice"] -= 0.1 * (frame["kind"] == "hard")
    result = fairdomain_hf.audit(frame, "race", resamples=100).to_dict()["results"][0]
    (cause,) = result["explanations"]
    assert (result["gap"], cause["gap"]) == (pytest.approx(0.11), pytest.approx(0.05, abs=0.006))
    assert cause["share"] == pytest.approx(1 - cause["gap"] / 0.11) and cause["gap"] == round(cause["gap"], 3)


def test_a_patients_label_enters_one_curve_only():
    def drawn(frame, **options):
        curves = fairdomain_hf.audit(frame, ["sex", "race"], resamples=100, **options).to_dict()["curves"]
        return [(each["domain"], each["class_name"], each["attribute"]) for each in curves]

    frame = classified(400, separation=(0, 2, 2)).assign(sex=["f", "m"] * 200, domain="old")
    ((_, positive, attribute),) = drawn(frame)
    assert attribute == "race"
    again = frame.assign(domain="new", score=frame["score"] ** 2)
    assert drawn(pd.concat([frame, again]), source="old") == [("new", positive, "race")]
    assert drawn(pd.concat([frame, again.assign(label=None)])) == [("old", positive, "race")]
    assert len(drawn(pd.concat([frame, again.assign(patient_id=range(400))]))) == 2

    scores = np.random.default_rng(0).dirichlet([1, 1, 1], 400)
    three = frame.drop(columns="score").assign(label=np.resize(["a", "b", "c", "b", "b"], 400))
    three[["score:a", "score:b", "score:c"]] = scores
    assert [name for _, name, _ in drawn(three)] == ["a", "c"]


def test_no_point_of_a_curve_is_a_few_patients():
    frame = measured({"a": 0.8, "b": 0.8}, n=50, spread=0.001)
    frame.loc[0, "dice"] = 0.3
    (curve,) = fairdomain_hf.audit(frame, "race", resamples=100).to_dict()["curves"]
    assert curve["groups"]["a"]["distribution"]["all"] == [0.7, *[0.8] * 9]

    frame = classified(120, shares=(0.5, 0.5, 0))
    (curve,) = fairdomain_hf.audit(frame, "race", resamples=100).to_dict()["curves"]
    for name, group in curve["groups"].items():
        counts = frame[frame["race"] == name]["label"].value_counts().sort_index().to_numpy()
        assert (np.diff(group["roc"], axis=0) @ counts).min() > 9.3  # ten patients, less the rounding
        assert group["operating_point"] in group["roc"]


def test_a_comparison_agrees_with_its_audits_and_gives_back_no_case_that_it_left_out(tmp_path):
    frame = measured({"a": 0.8, "b": 0.6, "lone": 0.1}, n={"a": 99, "b": 50, "lone": 1})
    runs = {"old": frame, "new": frame.assign(dice=frame["dice"] + 0.1)}
    audits = {name: fairdomain_hf.audit(table, "race", resamples=100) for name, table in runs.items()}
    comparison = fairdomain_hf.compare(audits, resamples=100)
    (change,) = comparison.to_dict()["changes"]
    assert {name: each["before"] for name, each in change["groups"].items()} == pytest.approx(
        {"a + others": 0.793, "b": 0.6}
    )
    save_comparison(comparison, tmp_path)
    assert not any("lone" in path.read_text("utf-8").replace("alone", "") for path in tmp_path.iterdir())

    audits["new"] = fairdomain_hf.audit(runs["new"][1:], "race", resamples=100)
    comparison = fairdomain_hf.compare(audits, resamples=100)
    (change,) = comparison.to_dict()["changes"]
    assert (change["overall"]["before"], change["overall"]["change"], change["scores"]["before"]) == (None, None, None)
    assert (change["overall"]["verdict"], change["groups"]) == ("better", {})
    save_comparison(comparison, tmp_path)
    assert "new scores better" in (tmp_path / "comparison.html").read_text("utf-8")


def test_further_means_are_admitted_only_while_they_give_nobody_back():
    audit = fairdomain_hf.audit(measured({"a": 0.8, "b": 0.7}), "race", resamples=100)
    saved, number = SavedSets(audit), np.arange(200)
    asked = [number < 3, number < 198, number < 98, number < 50, number < 52, number < 60]
    assert [saved.admit(rows) for rows in asked] == [False, False, False, True, False, True]


def test_a_shared_file_names_only_groups_of_five_patients():
    groups = pd.Series(["five"] * 5 + ["one, scanned often"] * 9 + [None] * 9 + ["without ids"] * 5)
    patients = pd.Series([*range(5), *[5] * 9, *range(6, 15), *[None] * 5])
    assert nameable_groups(groups, patients) == ["five", "without ids"]
    assert [count_text(count) for count in (0, 1, 4, 5, 1200)] == ["0", "fewer than 5", "fewer than 5", "5", "1,200"]


@pytest.mark.parametrize("absent", [1.0, np.nan])
@pytest.mark.parametrize(("healthy", "shown"), [({"a": 3}, None), ({"a": 20, "b": 2}, {"a + others": 2 / 22})])
def test_false_outlines_on_a_few_patients_are_not_given(healthy, shown, absent):
    empty = measured(dict.fromkeys(healthy, 0), healthy).assign(reference_pixels=0)
    empty = empty.assign(dice=np.where(empty["race"] == "b", 0, absent), patient_id="well" + empty["patient_id"])
    frame = pd.concat([measured({"a": 0.8, "b": 0.8}).assign(reference_pixels=9), empty])
    saved = pick(fairdomain_hf.audit(frame, "race", resamples=100).to_dict()["results"], metric="false_outlines")
    values = {name: group["value"] for name, group in saved["groups"].items() if group["value"] is not None}
    assert values == pytest.approx(shown or {})
    assert (saved["overall"] is None) == (shown is None)
