"""Intervals against the baseline allow for both the patients and the seeds."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel
from sklearn.metrics import roc_auc_score

from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.domains import domains_of
from fairdomain_hf.trainers.grid.paired import Audited, paired_changes

SETTINGS = AuditSettings(attributes=["race"], resamples=100)
PATIENTS = 200
IS_BLACK = np.arange(PATIENTS) < 60


def domain(**columns):
    ids, race = [f"p{index}" for index in range(PATIENTS)], np.where(IS_BLACK, "black", "white")
    cases = pd.DataFrame({"patient_id": ids, "race": race, **columns})
    return Audited(domains_of(cases, SETTINGS)["all"], SETTINGS)


def dice_change(before, after):
    (change,) = paired_changes(
        *([domain(dice=each) for each in seeds] for seeds in (before, after)), "race", ["dice"], 100
    )
    return change


def difficulty(rng):
    return rng.uniform(0.4, 0.8, PATIENTS)


def test_where_only_the_seeds_differ_the_interval_is_students():
    base, shifts = difficulty(np.random.default_rng(0)), [0.01, 0.03, 0.08]
    overall = dice_change([base] * 3, [base + shift for shift in shifts])["overall"]
    assert overall["change"] == pytest.approx(0.04)
    assert overall["interval"] == pytest.approx(ttest_rel(shifts, [0] * 3).confidence_interval(), abs=1e-3)
    assert overall["verdict"] == "inconclusive"


def test_where_only_the_patients_differ_the_interval_is_the_paired_one_and_seeds_do_not_narrow_it():
    rng = np.random.default_rng(0)
    base = difficulty(rng)
    better = base + rng.normal(0.02, 0.05, PATIENTS)
    one, three = (dice_change([base] * count, [better] * count)["overall"] for count in (1, 3))
    assert three["interval"] == pytest.approx(one["interval"])
    assert three["interval"] == pytest.approx(ttest_rel(better, base).confidence_interval(), abs=2e-3)
    assert three["verdict"] == "better"


def test_auc_is_the_mean_of_the_seeds_and_not_that_of_their_ensemble():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=PATIENTS)
    scores = labels + rng.normal(0, 2, (2, 3, PATIENTS))
    domains = [[domain(label=labels.astype(str), score=score) for score in seeds] for seeds in scores]
    (change,) = paired_changes(*domains, "race", ["auc"], 100)
    expected = [np.mean([roc_auc_score(labels, score) for score in seeds]) for seeds in scores]
    assert [change["overall"]["before"], change["overall"]["after"]] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("black", "white", "verdict"),
    [
        ([0.14, 0.15, 0.16], [0, 0, 0], "fairer"),
        ([0, 0, 0], [-0.14, -0.15, -0.16], "levelled_down"),
        ([0.0, 0.1, 0.2], [-0.15, -0.05, 0.05], "narrower"),
        ([-0.05, 0.15, 0.19], [0, 0, 0], "inconclusive"),
        ([-0.09, -0.1, -0.11], [0, 0, 0], "less_fair"),
    ],
)
def test_a_verdict_needs_the_seeds_to_agree(black, white, verdict):
    base = difficulty(np.random.default_rng(0)) - 0.2 * IS_BLACK
    after = [base + np.where(IS_BLACK, *shifts) for shifts in zip(black, white, strict=True)]
    assert dice_change([base] * 3, after)["verdict"] == verdict


def test_seeds_that_favour_different_groups_do_not_count_as_agreeing():
    base = np.tile([0.5, 0.6], PATIENTS // 2)
    after = [base + shift * IS_BLACK for shift in (0.2, 0.2, -0.2)]  # each seed's own gap is 0.2
    assert dice_change([base] * 3, after)["verdict"] == "inconclusive"


def test_equal_methods_are_rarely_told_apart_though_each_seed_has_its_own_luck():
    rng, trials, alarms = np.random.default_rng(0), 100, 0

    def seeds(base):
        own = base + rng.normal(0, 0.03, PATIENTS)
        return [own + np.where(IS_BLACK, *rng.normal(0, 0.02, 2)) + rng.normal(0, 0.02, PATIENTS) for _ in range(3)]

    for _ in range(trials):
        base = difficulty(rng)
        change = dice_change(seeds(base), seeds(base))
        alarms += np.array([change[part]["verdict"] != "inconclusive" for part in ("overall", "worst", "gap")])
    assert (alarms <= 9).all()  # a true rate of 5% gives more about 3 times in 100


def test_no_saved_figure_gives_back_the_one_patient_of_a_third_group():
    rng = np.random.default_rng(0)
    race = np.where(IS_BLACK, "black", "white").astype(object)
    race[-1] = "asian"
    before, after = ([difficulty(rng) - 0.2 * IS_BLACK for _ in range(2)] for _ in range(2))
    rows = ([domain(dice=each, race=race) for each in seeds] for seeds in (before, after))
    (change,) = paired_changes(*rows, "race", ["dice"], 100)
    scores = np.mean(after, axis=0)
    # The true groups' means, with the overall one, would leave the last patient's score.
    saved = [change[part]["after"] for part in ("overall", "worst", "best")]
    assert saved[0] == pytest.approx(scores.mean())
    assert 200 * saved[0] - 60 * saved[1] - 139 * saved[2] != pytest.approx(scores[-1], abs=1e-3)
    assert "asian" not in str(change)
