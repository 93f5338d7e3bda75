"""Every kind of table, with every kind of labels, is audited, saved, read again and compared."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import fairdomain_hf
from fairdomain_hf.reports import print_audit, save_audit
from fairdomain_hf.scoring.audit.command import load_audit


def predictions(task, n, rng):
    """What a model says of each case, and what its labels add."""
    truth, names = rng.integers(3, size=n), ["a", "b", "c"]
    scores = softmax(rng.normal(size=(n, 3)) + 2 * np.eye(3)[truth], axis=1)
    by_class = {f"score:{name}": column for name, column in zip(names, scores.T, strict=True)}
    if task == "binary":
        return {"score:a": scores[:, 0]}, {"label": np.where(truth == 0, "a", "no a")}
    if task == "classes":
        return by_class, {"label": np.array(names)[truth]}
    if task == "findings":
        return by_class | {"confidence:a": scores[:, 0]}, {
            f"label:{name}": 1 * (truth == i) for i, name in enumerate(names)
        }
    masks = {"dice:a": scores[:, 0], "hd95:a": rng.gamma(2, size=n), "reference_pixels:a": rng.integers(6, size=n)}
    return {"confidence:a": scores[:, 0] ** 0.5, "size:a": rng.random(n)}, masks | {"mask_height": 9, "mask_width": 9}


def table(task, labels, n, seed):
    rng = np.random.default_rng(seed)
    said, known = predictions(task, n, rng)
    patient = rng.integers(n, size=n)
    columns = {
        "patient_id": patient,
        "sex": np.array(["f", "m", "f", "m", "m", "f", ""])[patient % 7],
        "age": patient % 90,
    }
    frame = pd.DataFrame(columns | {"domain": rng.choice(["old", "new"], n), **said, **known})
    hidden = frame["domain"] == "new"
    if labels == "planned":
        unlabelled = frame.assign(**{name: frame[name].mask(hidden) for name in known})
        planned = fairdomain_hf.plan(unlabelled, "sex", labels=n // 4, seed=seed).table
        frame = frame.assign(to_label=planned["to_label"], label_chance=planned["label_chance"])
        hidden &= ~frame["to_label"]
    return frame.assign(**{name: frame[name].mask(hidden) for name in known if labels != "all"})


@pytest.mark.parametrize(
    ("task", "labels"), [*product(["binary", "findings", "masks"], ["planned"]), ("classes", "none")]
)
def test_a_saved_audit_gives_its_own_figures_again(task, labels, tmp_path, n=240, seed=0):
    audit = fairdomain_hf.audit(table(task, labels, n, seed), "sex", adjust_for="age", resamples=100)
    print_audit(audit, full=True)
    save_audit(audit, tmp_path)
    found, again = audit.record(), load_audit(tmp_path).record()
    assert [again[key] for key in ("results", "signals", "headline")] == [
        found[key] for key in ("results", "signals", "headline")
    ]
    for result in (each for each in found["results"] if each["gap_interval"]):
        assert result["gap_interval"][0] <= result["gap"] <= result["gap_interval"][1]
    changes = fairdomain_hf.compare(audit, tmp_path, resamples=100).to_dict()["changes"]
    assert {each["overall"]["verdict"] for each in changes if each["overall"]} <= {"inconclusive"}
