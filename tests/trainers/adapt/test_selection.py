"""Which cases stand for the old scanner."""

import pytest

import fairdomain_hf
from fairdomain_hf.trainers.adapt.selection import select_data
from fairdomain_hf.trainers.adapt.settings import AdaptSettings


@pytest.mark.parametrize(
    ("trained_on", "named", "expected"),
    [
        ("[A]", None, {"A"}),
        ("A", None, {"A"}),
        ("[A]", ["b"], {"b"}),
        ("[elsewhere]", None, {"A", "b"}),
        (None, None, {"A", "b"}),
    ],
)
def test_a_third_site_is_not_taken_for_the_old_scanner(trained_on, named, expected, tmp_path):
    def with_site(rows):
        sites = [("A", "b", "new")[int(patient.encode().hex(), 16) % 3] for patient in rows["patient_id"]]
        return {"domain": sites}

    data = fairdomain_hf.load_dataset("simulated:patients=120,size=32").map(with_site, batched=True)
    if trained_on:
        (tmp_path / "recipe.yaml").write_text(f"source: {trained_on}\n")
    selected = select_data(data, AdaptSettings(target=["new"], source=named), "mask", tmp_path, "The data")
    assert set(selected.old.frame["domain"]) == expected
