"""Which cases `adapt` scores, which it only trains on, and which stand for the old scanner."""

import json

import pytest

import fairdomain_hf
from fairdomain_hf.inference.seen import record_seen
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


@pytest.fixture(scope="module")
def paired():
    """Every patient has an image from each scanner."""
    return fairdomain_hf.load_dataset("simulated:patients=40,size=32")


def of_domain(rows, name):
    return rows.filter(lambda domain: (domain == "slo") == (name == "slo"), input_columns="domain")


def selected(data, run):
    return select_data(data, AdaptSettings(target=["slo"]), "mask", run, "The data")


@pytest.mark.parametrize("earlier_release", [False, True])
def test_only_labels_that_were_learned_on_this_scanner_keep_a_patient_from_being_scored(
    paired, earlier_release, tmp_path
):
    source, target = (of_domain(paired["train"], name) for name in ("other", "slo"))
    (run := tmp_path / "run").mkdir()
    (run / "recipe.yaml").write_text(f"source: [{source[0]['domain']}]\ntarget: [slo]\n")
    record_seen(run, [source, target.remove_columns(["mask", "label"])])
    if earlier_release:
        record = json.loads((run / "seen.json").read_text())
        del record["cases"]["labelled"]
        (run / "seen.json").write_text(json.dumps(record))
    first = selected(paired, run)
    assert first.n_patients == len(target) and first.learned is None
    assert "images on the old scanner" in " ".join(first.notes)

    (mended := tmp_path / "mended").mkdir()
    record_seen(mended, [target.take(5)], earlier=run)
    second = selected(paired, mended)
    assert list(second.learned.frame["patient_id"]) == list(target["patient_id"])[:5]
    assert second.n_patients == len(target) - 5 and len(second.every_label) == len(target)


def test_every_label_is_used_or_counted_in_a_note(paired):
    found, total = selected(paired, None), sum(map(len, paired.values()))
    notes, others = " ".join(found.notes), total // 2 - len(found.labelled)
    assert f"leaves out {others} labels of the new scanner in validation and test" in notes
    assert f"leaves out {total // 2} labels of {of_domain(paired['train'], 'other')[0]['domain']}" in notes
