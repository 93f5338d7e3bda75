import numpy as np
import pandas as pd
import pytest

from fairdomain_hf import InputError
from fairdomain_hf.tables.domains import named_domains, read_domains
from fairdomain_hf.tables.patients import patient_column, patient_key, read_patients

OTHER_NAMES = ("usubjid", "empi_anon", "patientname", "anon_id", "patient_hash", "bcr_patient_barcode")


def people(ids_within=None, **columns):
    return pd.factorize(read_patients(pd.DataFrame(columns), ids_within))[0].tolist()


def test_spellings_of_one_patient():
    ids = ["1", "1.0", 1, "1,00", "001", "002", "2", "1.000000000000000000e+00", "p7", " P7", "1.1", "1.10", "NA", None]
    assert people(patient_id=ids) == [0, 0, 0, 0, 0, 1, 1, 0, 2, 2, 3, 4, -1, -1]
    assert people(patient_id=["-", "-", "Not recorded", "x"]) == [-1, -1, -1, 0]
    assert patient_key("3e12") == "3e12"
    assert people(patient_id=["1e+05", "100000", "1.2e+07", "12000000"]) == [0, 0, 1, 1]  # as R writes round numbers


@pytest.mark.parametrize("cut", ["1.23457E+11", "1.23E+08", "1,23E+15", "1E+12", "1.2E11", 1.2345678901234567e18])
def test_an_id_that_a_spreadsheet_cut_is_refused(cut):
    with pytest.raises(InputError, match=r"row 1: the patient id .* scientific notation"):
        people(patient_id=["5", cut])


@pytest.mark.parametrize(
    "name", ["subject_id", "subject", "participant id", "patient", "mrn", "patient_no", "case_id", *OTHER_NAMES]
)
def test_a_like_column_stands_in_for_patient_id(name):
    assert people(**{name: [7, 8, 7.0]}) == [0, 1, 0]
    assert people(**{name: [7, 8, 7]}, patient_id=["", "", ""]) == [0, 1, 0]
    assert people(**{name: [7, 8, 7]}, patient_id=["a", "b", "c"]) == [0, 1, 2]


def test_a_patient_comes_before_a_study_and_other_columns_are_no_patients():
    assert (
        patient_column(pd.DataFrame({"study_id": np.arange(40) // 2, "subject_id": np.arange(40) // 4})) == "subject_id"
    )
    assert patient_column(pd.DataFrame({"study_id": np.arange(40) // 2})) == "study_id"
    assert patient_column(pd.DataFrame({"id": np.arange(40) // 2})) == "id"
    others = {
        "study_id": ["trial a", "trial b"] * 20,
        "case_id": range(40),
        "patient_age": 50,
        "seriesnumber": np.arange(40) % 12,
        "id": [*range(20)] * 2,
        "split": ["train"] * 20 + ["test"] * 20,
        "patient": ["yes", "no"] * 20,
    }
    assert patient_column(pd.DataFrame(others)) is None


def sites(seed, column, trait, values, same):
    """Sites a and b have one set of people. Site c numbers its patients as they do."""
    rng = np.random.default_rng(seed)
    own, other = rng.choice(values, (2, 60))
    return {
        "patient_id": [*range(60)] * 3,
        column: np.repeat(list("abc"), 60),
        trait: [*own, *own, *(own if same else other)],
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("column", "trait", "values"), [("domain", "sex", ["f", "m"]), ("hospital", "age", range(20, 90))]
)
def test_ids_that_another_site_uses_for_other_people(seed, column, trait, values):
    assert people(**sites(seed, column, trait, values, same=True)) == [*range(60)] * 3
    unlike = sites(seed, column, trait, values, same=False)
    with pytest.raises(InputError, match=f"at a, but .* at c .* give --ids-within {column}"):
        people(**unlike)
    assert people("table", **unlike) == [*range(60)] * 3
    assert people(column, **unlike) == [*range(180)]
    assert people("Registry", registry=["x"] * 120 + ["y"] * 60, **unlike) == [*range(60), *range(120)]


def test_ids_within_a_site_keep_the_names_by_which_stored_runs_drew_their_splits():
    frame = pd.DataFrame({"patient_id": [1, 2, 1, 9, 5, None], "domain": list("bbaacb")}, dtype=object)
    ids = read_patients(frame, "domain")
    assert list(ids) == ["b/1", "b/2", "1", "9", "5", None]
    assert list(read_patients(frame.assign(patient_id=ids), "domain")) == list(ids)
    with pytest.raises(InputError, match=r"--ids-within domian: .* Did you mean domain"):
        read_patients(frame, "domian")
    with pytest.raises(InputError, match="row 1: domain is empty"):
        read_patients(frame.assign(domain=["b", "", *"aacb"]), "domain")


@pytest.mark.parametrize(
    "trait",
    [
        {"sex": ["F"] * 9 + ["M"] * 9},
        {"age": [30] * 9 + [75] * 9},
        {"race": ["White"] * 9 + ["Asian"] * 9},
        {"dob": ["1950-02-01"] * 9 + ["01/02/1961"] * 9},
    ],
)
def test_sites_whose_people_are_all_unlike(trait):
    with pytest.raises(InputError, match=f"row 0: patient 0 has the {next(iter(trait))} .* --ids-within domain"):
        people(patient_id=[*range(9)] * 2, domain=["a"] * 9 + ["b"] * 9, **trait)


def test_slips_other_codes_and_passing_years_divide_nobody():
    paired = {"patient_id": [*range(20)] * 2, "domain": ["a"] * 20 + ["b"] * 20}
    for trait in (
        {"sex": ["F", "M"] * 10 + ["male", "male"] + ["female", "male"] * 9},
        {"sex": ["F", "M"] * 10 + [0, 1] * 10},
        {"race": ["White", "Asian"] * 10 + ["White", "Asian - Chinese"] * 10},
        {"dob": ["1950-02-01"] * 20 + ["01/02/1950"] * 20},
        {"age": [*range(40, 60), *range(55, 75)]},
    ):
        assert people(**paired, **trait) == [*range(20)] * 2


def test_one_id_with_two_sexes_and_no_other_evidence_is_refused():
    with pytest.raises(InputError, match=r"row 0: patient 1 has the sex F at a, but M at b \(row 1\)"):
        people(patient_id=[1, 1, 2], domain=list("abb"), sex=list("FMM"))


def test_domains():
    frame = pd.DataFrame({"domain": ["NA", "pa", "PA", "PA ", "1.0", "1", "1", "", "-1"]})
    assert list(read_domains(frame)) == ["NA", "PA", "PA", "PA", "1", "1", "1", "unknown", "-1"]
    assert list(read_domains(frame.assign(domain=None))) == ["all"] * 9
    known = ["Boston, MA", "Boston", "NA"]
    assert named_domains("--source", "na,boston,ma", known, "It") == ["Boston, MA", "NA"]
    assert named_domains("--source", ["Boston", "NA"], known, "It") == ["Boston", "NA"]
    with pytest.raises(InputError, match="--source EU: there is no such domain"):
        named_domains("--source", "NA,EU", known, "It")


@pytest.mark.parametrize(
    "path",
    [
        "train/patient{who:05}/study{visit}/view1_frontal.jpg",
        "/home/patient9/sub-CC{who}/ses-{visit}/anat/T1w.nii.gz",
        "images/person{who}_bacteria_{visit}.jpeg",
        "D:\\scans\\Patient_{who}\\{visit}.png",
        "files/p1{bucket}/p1{bucket}00{who}/s5{who}{visit}/image.jpg",
        "../subset{bucket}/LIDC-IDRI-{who:04}/{visit}.dcm",
    ],
)
def test_patients_who_are_named_only_in_the_path(path):
    paths = [path.format(who=who, visit=visit, bucket=who % 3) for who in range(30) for visit in range(2)]
    assert people(file_name=paths) == people(path=paths) == np.repeat(range(30), 2).tolist()
    assert people(file_name=paths, subject_id=range(60)) == list(range(60))
    assert read_patients(pd.DataFrame({"file_name": paths}), in_paths=False).isna().all()


def test_batches_classes_and_patches_in_a_path_are_no_patients():
    folders = [f"{number // 2}/{number}.png" for number in range(60)]
    for columns in (
        {"file_name": [f"images_{number % 12:03}/patch{number % 5}_{number}.png" for number in range(60)]},
        {"file_name": folders, "label": np.repeat(range(30), 2)},
        {"file_name": folders, "sex": ["f", "m"] * 30},
    ):
        assert set(people(**columns)) == {-1}
