import numpy as np
import pandas as pd
import pydicom
import pytest

from fairdomain_hf import load_dataset
from fairdomain_hf.cli import main
from fairdomain_hf.data import describe
from fairdomain_hf.data.reader import Inputs
from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.cases.reading import covariates_of
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.trainers.adapt.selection import select_data
from fairdomain_hf.trainers.adapt.settings import AdaptSettings
from tests.images.scans import AFFINE, dicom, item, series

SCANNER = {"Manufacturer": "Acme", "ManufacturerModelName": "Ray 2", "SoftwareVersions": ["4.1", "b"]}


def scans(folder, headers):
    folder.mkdir(parents=True, exist_ok=True)
    for number, tags in enumerate(headers):
        dicom(
            folder / f"{number:03d}.dcm",
            np.random.default_rng([number, *folder.name.encode()]).integers(0, 255, (8, 8), np.uint8),
            **tags,
        )
    return folder


def rows_of(inputs, **keywords):
    return Inputs("auto", True, **keywords).gather(inputs).rows.reset_index(drop=True)


def loaded(source, **options):
    splits = load_dataset(source, **options)
    frames = [rows.remove_columns(["image", "mask"]).to_pandas().assign(split=name) for name, rows in splits.items()]
    return pd.concat(frames).sort_values("file_name", ignore_index=True)


def visits(patients, images=3):
    named = {"PatientName": "Roe^Jane", "PatientBirthDate": "19660802", "StudyDate": "20250801", **SCANNER}
    return [
        named | {"PatientID": f"H{each}", "PatientSex": "FM"[each % 2], "PatientAge": f"{40 + each:03d}Y"}
        for each in range(patients)
        for _ in range(images)
    ]


def test_a_folder_from_an_archive_needs_no_table(tmp_path, capsys):
    folder = scans(tmp_path / "pacs", visits(50))
    report = pydicom.dcmread(folder / "000.dcm")
    del report.PixelData, report.Rows
    report.Modality = "SR"
    report.save_as(folder / "report.dcm")
    for rows in (rows_of(folder), loaded(folder)):
        assert (len(rows), rows["patient_id"].nunique()) == (150, 50)
        columns = ["patient_id", "sex", "age", "date", "manufacturer", "scanner_model", "software_version"]
        assert rows.loc[3, columns].tolist() == ["H1", "M", "41", "2025-08-01", "Acme", "Ray 2", "4.1 b"]
        assert not any(secret in rows.to_csv() for secret in ("Roe", "Jane", "19660802", "1966-08"))
    assert rows.groupby("patient_id")["split"].nunique().max() == 1
    main(["data", "inspect", str(folder), "--output-dir", str(tmp_path / "sheet")])
    shown = capsys.readouterr().out
    assert "Images: 150 of 50 patients" in shown and "ray 2" in shown.lower() and "report.dcm" in shown


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_ages_are_years_and_give_no_birth_date_away(tmp_path):
    expected = [
        ({"PatientAge": "058Y"}, "58"),
        ({"PatientAge": "006M"}, "0.5"),
        ({"PatientAge": "030M"}, "2"),
        ({"PatientAge": "011D"}, "0"),
        ({"PatientAge": "58"}, "58"),
        ({"PatientAge": "000Y"}, ""),
        ({"PatientAge": "999Y"}, ""),
        ({"PatientAge": "000Y", "PatientBirthDate": "19650302"}, "59"),  # the day before the 60th birthday
        ({"PatientBirthDate": "19650301"}, "60"),
        ({"PatientBirthDate": "20241120"}, "0.25"),
        ({"PatientBirthDate": "19000101"}, ""),
        ({"PatientBirthDate": "20250301"}, ""),
        ({"PatientBirthDate": "19651340"}, ""),
    ]
    folder = scans(tmp_path / "a", [tags | {"StudyDate": "20250301"} for tags, _ in expected])
    assert rows_of(folder)["age"].tolist() == [age for _, age in expected]
    dummy = [{"PatientID": f"H{each}", "PatientBirthDate": "19700101", "StudyDate": "20250301"} for each in range(5)]
    assert "age" not in rows_of(scans(tmp_path / "b", dummy))


@pytest.mark.parametrize("shared", ["", "ANONYMOUS", "Anonymized", "0000", "123456"])
def test_an_id_that_all_share_joins_no_patients(tmp_path, shared):
    headers = [{"PatientID": shared, "StudyInstanceUID": f"1.2.{each // 2}"} for each in range(44)]
    assert rows_of(scans(tmp_path / "studies", headers))["patient_id"].nunique() == 22
    headers = [{"PatientID": shared, "StudyInstanceUID": "1.2", "PatientSex": sex} for sex in "FMF"]
    assert "patient_id" not in rows_of(scans(tmp_path / "all alike", headers))
    for patient in range(2):
        scans(tmp_path / "named" / f"patient{patient}", headers)
    assert loaded(tmp_path / "named")["patient_id"].tolist() == ["patient0"] * 3 + ["patient1"] * 3


def test_a_slip_divides_no_patient_and_a_name_is_no_id(tmp_path):
    people = [("7", sex) for sex in "FFM"] + [("99", sex) for sex in "FFMM"] + [("Roe Jane", "F")] * 2
    headers = [
        {"PatientID": each, "PatientSex": sex, "PatientName": "ROE^JANE", "StudyInstanceUID": f"1.{number}"}
        for number, (each, sex) in enumerate(people)
    ]
    ids = rows_of(scans(tmp_path, headers))["patient_id"].tolist()
    assert ids[:7] == ["7"] * 3 + [""] * 4
    assert ids[7] == ids[8] != "" and "roe" not in ids[7].lower()


def test_a_tables_own_columns_win(tmp_path):
    folder, other = scans(tmp_path / "a", visits(4, 1)), scans(tmp_path / "b", visits(1, 1))
    table = pd.DataFrame({"file_name": sorted(map(str, folder.iterdir())), "subject_id": list("aabb"), "gender": "x"})
    table["age"] = ["9", "", "9", "9"]
    table.to_csv(tmp_path / "own.csv", index=False)
    for rows in (rows_of(tmp_path / "own.csv"), loaded(tmp_path / "own.csv"), loaded(table)):
        assert rows["age"].tolist() == ["9", "", "9", "9"] and set(rows["manufacturer"]) == {"Acme"}
        assert "sex" not in rows and set(rows.get("patient_id", "ab")) == {"a", "b"}
    assert rows_of([tmp_path / "own.csv", other])["age"].tolist() == ["9", "", "9", "9", "40"]


def test_a_series_has_its_slices_record(tmp_path):
    tags = {"PatientID": "H1", "AcquisitionDate": "20240229", "ViewCodeSequence": item(CodeMeaning="axial")}
    series(tmp_path / "s", np.arange(60, dtype=np.uint8).reshape(5, 4, 3), AFFINE, **tags)
    assert rows_of(tmp_path)[["patient_id", "date", "view"]].to_numpy().tolist() == [["H1", "2024-02-29", "axial"]]


def test_headers_reveal_a_patient_in_two_splits_unless_they_are_switched_off(tmp_path):
    scans(tmp_path, visits(2, 2))
    table = pd.DataFrame({"file_name": [f"00{each}.dcm" for each in range(4)], "split": ["train", "test"] * 2})
    table.to_csv(tmp_path / "metadata.csv", index=False)
    with pytest.raises(InputError, match=r"patient H0 is in test.*DICOM headers"):
        load_dataset(tmp_path)
    assert loaded(tmp_path, link_patients=False)["patient_id"].nunique() == 4
    assert describe(load_dataset(tmp_path, dicom_headers=False)).attributes == []


def test_an_audit_explains_no_gap_by_the_headers_date_or_scanner(tmp_path):
    rows = rows_of(scans(tmp_path, [tags | {"StudyDate": f"2025080{1 + n % 2}"} for n, tags in enumerate(visits(4))]))
    rows, settings = rows.assign(manufacturer=["a", "b"] * 6), AuditSettings(attributes=["sex"])
    cases = rows[["patient_id", "sex"]]
    assert list(covariates_of(rows, cases, settings)) == ["age"]
    assert list(covariates_of(rows[["sex", "manufacturer"]], cases, settings)) == ["manufacturer"]


def test_adapt_protects_the_headers_sex_and_age_and_only_a_tables_own_scanner(tmp_path):
    varied = [{"ViewPosition": "AP" if n < 9 else "PA", "Manufacturer": "AB"[n % 2]} for n in range(30)]
    scans(tmp_path, [tags | own for tags, own in zip(visits(30, 1), varied, strict=True)])
    table = pd.DataFrame(
        {"file_name": sorted(tmp_path.iterdir()), "label": [0, 1] * 15, "scanner_model": [*"xyz"] * 10}
    )
    selected = select_data(load_dataset(table), AdaptSettings(), "label", None, "the data")
    assert selected.attributes == ["scanner_model", "sex", "age"]


def test_real_series(real_data):
    rows = rows_of(real_data / "dicom_seg_rtstruct" / "dcmqi_liver" / "ct")
    assert rows[["patient_id", "sex", "age", "date"]].to_numpy().tolist() == [["99000", "M", "60", "2003-04-17"]]
