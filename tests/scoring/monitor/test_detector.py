import numpy as np
import pytest
from scipy import optimize, special, stats

from fairdomain_hf.scoring.monitor.detector import WINDOWS, Baseline, Series, Visits, critical_value


def visits(value, day=0, patient=None, weight=1.0, cell=0, usual_weight=1.0):
    patient = np.arange(len(value)) if patient is None else patient
    given = {"day": day, "scan_day": day, "patient": patient, "cell": cell}
    given |= {"weight": weight, "usual_weight": usual_weight}
    arrays = {name: np.broadcast_to(each, len(value)) for name, each in given.items()}
    return Visits.of(value=np.asarray(value, dtype=float), **arrays)


def series(watched, reference, critical=4.0, margin=0.0, n_cells=1):
    return Series(watched, Baseline(reference, n_cells), (-1, 1), critical, margin)


def test_a_rare_events_limit_is_where_the_binomial_deviance_reaches_the_critical_value():
    found = series(visits(np.zeros(50)), visits(np.arange(998) < 19)).limit(1, 1)[0]
    rate = 4**2 / 2 * (1 / 50 + 1 / 998)  # with one more patient at each end, the reference's share is 0.02
    exact = optimize.brentq(lambda share: special.rel_entr([share, 1 - share], [0.02, 0.98]).sum() - rate, 0.02, 0.9)
    assert found == pytest.approx(exact, abs=0.002)
    assert found > 0.02 + 4 * np.sqrt(0.02 * 0.98 / 50) + 0.03  # a normal limit would be far too low


def test_with_many_patients_the_limit_is_the_margin_and_its_bound():
    found = series(visits(np.zeros(10_000)), visits(np.arange(10_000) % 2), margin=0.05)
    beyond = 0.05 + 1.645 * 0.5 * np.sqrt(2 / 10_000)
    assert [found.limit(1, side)[0] for side in (-1, 1)] == pytest.approx([0.5 - beyond, 0.5 + beyond])


def test_a_patient_counts_once_in_a_window_however_often_they_come():
    rng = np.random.default_rng(0)
    day, patient, weight = rng.integers(60, size=300), rng.integers(70, size=300), rng.uniform(1, 3, 300)
    found = series(visits(np.zeros(300), day, patient, weight), visits(np.zeros(20)))
    for window in (1, 3, 16, 96):
        totals = [np.bincount(patient, weight * ((day <= last) & (day > last - window))) for last in found.days]
        assert found.patients(window) == pytest.approx([each.sum() ** 2 / (each @ each) for each in totals])


def test_light_visits_count_for_no_more_than_the_usual_ones():
    assert series(visits(np.zeros(30), usual_weight=10.0), visits(np.zeros(20))).patients(1) == pytest.approx(3)
    four_each = visits(np.zeros(80), patient=np.arange(80) // 4)
    assert series(visits(np.zeros(40)), four_each).patients(1) == pytest.approx(10)


def test_the_limits_widen_for_a_group_of_which_the_reference_has_few():
    reference = visits(np.arange(1000) % 2, cell=(np.arange(1000) < 20).astype(int))
    common, rare = (series(visits(np.zeros(500), cell=cell), reference, n_cells=2).limit(1, 1)[0] for cell in (0, 1))
    assert common == pytest.approx(0.5 + 4 * 0.5 * np.sqrt(1 / 500 + 1 / 980), abs=0.003)
    assert rare > 0.85


def test_the_critical_value_holds_its_rate_over_all_the_windows():
    sums = np.random.default_rng(0).standard_normal((6000, 365 + max(WINDOWS)), dtype=np.float32).cumsum(axis=1)
    highest = np.max([(sums[:, -365:] - sums[:, -365 - each : -each]).max(axis=1) / each**0.5 for each in WINDOWS], 0)
    assert 0.004 < np.mean(highest > critical_value(0.02)) < 0.02
    assert np.mean(highest > stats.norm.isf(0.02 / 365)) > 0.05  # as if there were one test a day
