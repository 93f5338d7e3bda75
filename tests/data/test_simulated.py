from collections import Counter

import numpy as np
import pytest

from fairdomain_hf import InputError, load_dataset
from fairdomain_hf.data import describe
from fairdomain_hf.data.simulator import MODALITIES, Cohort
from tests.data.helpers import all_rows, column


def vertical_ratio(mask):
    return (mask == 2).any(axis=1).sum() / (mask > 0).any(axis=1).sum()


def test_every_patient_is_seen_twice_and_four_fill_every_split():
    dataset = load_dataset("simulated:patients=4,size=32")
    assert dataset.num_rows == {"train": 4, "validation": 2, "test": 2}
    en_face, slo = dataset["test"]
    assert (en_face["domain"], slo["domain"], en_face["patient_id"]) == ("en-face", "slo", slo["patient_id"])
    assert not np.array_equal(en_face["mask"], slo["mask"]) and set(np.unique(slo["mask"])) == {0, 1, 2}
    facts = describe(dataset)
    assert facts.simulated and (facts.default_source, facts.default_target) == ("en-face", "slo")
    assert facts.attributes == ["age", "gender", "race", "ethnicity", "language", "maritalstatus"]
    summaries = load_dataset("simulated:patients=4,size=32", columns="text=summary")
    assert column(summaries, "text") == column(dataset, "summary") != column(dataset, "text")


def test_a_patient_depends_on_the_seed_and_not_on_the_cohorts_size():
    def rows(settings):
        loaded = all_rows(load_dataset(f"simulated:size=32,{settings}"))
        return {(row["file_name"], row["split"], row["text"], row["image"].tobytes()) for row in loaded}

    assert rows("patients=4") < rows("patients=7")
    assert not rows("patients=4") & rows("patients=4,seed=1")


def test_attributes_have_fairdomains_proportions():
    patients = [Cohort().patient(index).attributes for index in range(3000)]
    published = {
        ("gender", "female"): 0.585,
        ("race", "asian"): 0.092,
        ("race", "black"): 0.147,
        ("ethnicity", "hispanic"): 0.037,
        ("ethnicity", "unknown"): 0.057,
        ("language", "english"): 0.924,
        ("maritalstatus", "single"): 0.271,
    }
    counts = Counter(pair for attributes in patients for pair in attributes.items())
    for pair, share in published.items():
        assert counts[pair] / 3000 == pytest.approx(share, abs=3 * np.sqrt(share * (1 - share) / 3000))
    ages = [float(attributes["age"]) for attributes in patients]
    assert (np.mean(ages), np.std(ages)) == pytest.approx((60.3, 16.5), abs=1)


@pytest.mark.parametrize("modality", MODALITIES)
def test_glaucoma_follows_the_masks_cup_to_disc_ratio(modality):
    cohort = Cohort(size=64)
    labels = np.array([cohort.patient(index).eye.glaucoma for index in range(100)])
    ratios = np.array([vertical_ratio(cohort.draw(index, modality)[1]) for index in range(100)])
    assert 0.3 < labels.mean() < 0.6 and (labels == (ratios > 0.6)).mean() > 0.85


@pytest.mark.parametrize(("disparity", "same"), [(0, True), (0.5, False)])
def test_attributes_change_the_image_only_with_a_disparity(monkeypatch, disparity, same):
    def patient_as(**attributes):
        monkeypatch.setattr(Cohort, "_attributes", lambda self, index: attributes)
        cohort = Cohort(size=48, disparity=disparity)
        return *cohort.draw(3, "slo"), cohort.patient(3).eye

    image, mask, eye = patient_as(race="white", gender="male", age="30")
    other_image, other_mask, other_eye = patient_as(race="black", gender="female", age="80")
    assert np.array_equal(image, other_image) == same
    assert np.array_equal(mask, other_mask) and eye == other_eye


@pytest.mark.parametrize("modality", MODALITIES)
def test_the_affected_group_has_a_darker_fundus_and_less_of_its_cup_is_pale(modality):
    cohort = Cohort(size=64)
    fundus, pale = {True: [], False: []}, {True: [], False: []}
    for index in range(70):
        affected = cohort.patient(index).attributes["race"] == "black"
        image, mask = cohort.draw(index, modality)
        rim, brightest = np.median(image[mask == 1]), np.percentile(image[mask == 2], 90)
        fundus[affected].append(np.median(image[mask == 0]) / rim)
        pale[affected].append((image[mask == 2] > (rim + brightest) / 2).mean())
    assert np.mean(fundus[True]) < 0.9 * np.mean(fundus[False])
    assert np.mean(pale[True]) < np.mean(pale[False]) - 0.1


@pytest.mark.parametrize("settings", ["patients=0", "patients=many", "size=100000", "disparity=nan", "colour=1", "400"])
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match=r"Cannot read|Choose"):
        load_dataset(f"simulated:{settings}")
