"""Which columns `adapt` takes for groups when none is named."""

import numpy as np
import pandas as pd

from fairdomain_hf.trainers.adapt.protected_groups import attributes_in, small_group_notes

CASES = pd.DataFrame(
    {
        "file_name": [f"{case}.png" for case in range(60)],
        "patient_id": [f"p{case // 2}" for case in range(60)],
        "sex": ["F", "male"] * 30,
        "age": [str(30 + case) for case in range(60)],
        "race": [f"race {case // 3}" for case in range(60)],
        "fitzpatrick": list("123456") * 10,
        "pacemaker": ["yes", ""] * 30,
        "weight": [f"{50 + case // 2},5" for case in range(60)],
        "accession": [f"A{case}" for case in range(60)],
        "site": "north",
        "empty": "",
        "prediction": ["sick", "normal"] * 30,
    }
)


def test_every_column_of_a_few_groups_is_taken_and_the_unreadable_ones_are_named():
    columns = list(CASES.columns.drop("patient_id"))
    found, (note,) = attributes_in(CASES, columns, {})
    assert found == ["sex", "age", "race", "fitzpatrick", "pacemaker"] and "by weight and accession," in note
    assert "weight" in attributes_in(CASES, columns, {"weight": [70]})[0]
    assert "by age," in attributes_in(CASES.assign(age=["young", "old"] * 30), ["age"], {})[1][0]


def test_a_group_with_few_or_no_labelled_patients_is_named():
    assert small_group_notes(CASES, np.ones(60, bool), ["age"], {}) == []
    for labelled in (30, 38):  # none of 60 or more, and then 8 images of 4 patients
        (note,) = small_group_notes(CASES, np.arange(60) < labelled, ["age", "sex"], {})
        assert "have age = 60+, so" in note
