"""`evaluate` never scores, as a test, an image or a patient that the run learned from."""

import shutil
import stat

import numpy as np
import pytest
from datasets import Dataset
from PIL import Image
from transformers import AutoModel

from fairdomain_hf import InputError
from fairdomain_hf.data import as_rows
from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.inference.evaluation.command import evaluate_model
from fairdomain_hf.inference.seen import SEEN_FILE, record_seen, unseen_cases
from fairdomain_hf.tables.rows import read_table, write_table
from tests.trainers.tiny import trained

FLAGS = {"protocols": "none", "resamples": 100, "mask_values": "0=background,1=rim,2=cup"}


@pytest.fixture(scope="module")
def run(cohort, tmp_path_factory):
    """Trained on the en-face images of patients 1 to 12. Patients 13 to 24 are its test split."""
    folder, rows = tmp_path_factory.mktemp("seen"), read_table(cohort / "metadata.csv").reset_index(drop=True)
    rows = rows[["file_name", "mask_file_name", "patient_id", "domain", "gender", "age"]].assign(
        **{name: [str(cohort / cell) for cell in rows[name]] for name in ("file_name", "mask_file_name")},
        patient_id=[str(number + 1) for number in rows["patient_id"].factorize()[0]],
    )
    rows["split"] = ["train" if int(patient) <= 12 else "test" for patient in rows["patient_id"]]
    write_table(rows, folder / "metadata.csv")
    options = {"data": folder / "metadata.csv", "mask_values": FLAGS["mask_values"], "source": "en-face"}
    trained(folder / "run", max_steps=1, **options).write_audit()
    return folder / "run", rows


def scored(model, rows, folder, **flags):
    write_table(rows, folder / "metadata.csv")
    result = evaluate_model(model, folder / "metadata.csv", folder / "out", **FLAGS | flags).audit
    return {str((folder / name).resolve()) for name in result.cases["file_name"]}, " ".join(result.notes)


def held_out(rows):
    return set(rows["file_name"][rows["split"] == "test"])


def test_the_record_is_the_owners_alone_and_stays_out_of_the_model(run):
    folder, _ = run
    assert stat.S_IMODE((folder / SEEN_FILE).stat().st_mode) == 0o600
    assert not (folder / "model" / SEEN_FILE).exists()


@pytest.mark.parametrize("given", ["model", "object"])
def test_without_the_split_column_only_held_out_patients_are_scored(given, run, tmp_path):
    folder, rows = run
    model = AutoModel.from_pretrained(folder / "model") if given == "object" else folder / "model"
    files, notes = scored(model, rows.drop(columns="split"), tmp_path, split="all")
    assert files == held_out(rows)
    assert "24 are left out" in notes


def test_renamed_resized_jpeg_copies_are_known_and_so_are_their_patients_other_images(run, tmp_path):
    folder, rows = run
    copies = rows.assign(
        file_name=[f"{tmp_path}/{row}.jpg" for row in rows.index], patient_id="x" + rows["patient_id"], split="test"
    )
    for row in rows.index:
        for column, name, resample in (("file_name", f"{row}.jpg", 3), ("mask_file_name", f"{row}.png", 0)):
            Image.open(rows[column][row]).resize((128, 128), resample).save(tmp_path / name, quality=90)
    copies["mask_file_name"] = [f"{row}.png" for row in rows.index]
    files, _ = scored(folder, copies, tmp_path, domains="slo")
    assert files == set(copies["file_name"][(rows["split"] == "test") & (rows["domain"] == "slo")])


def test_a_reused_id_is_told_from_the_same_patient_or_asked_about(run, tmp_path):
    folder, rows = run
    slo = rows[rows["domain"] == "slo"]
    new = slo[slo["split"] == "train"].assign(split="test")  # images that the run never met, under ids that it did
    others = new.assign(gender=new["gender"].map({"female": "male", "male": "female"}))
    assert scored(folder, others, tmp_path)[0] == set(new["file_name"])
    with pytest.raises(InputError, match=r"ids are also in this data.*--same-patients true"):
        scored(folder, new, tmp_path)
    assert scored(folder, new, tmp_path, same_patients=False)[0] == set(new["file_name"])
    for table, flags in ((new, {"same_patients": True}), (new.assign(domain="En-Face"), {})):
        with pytest.raises(InputError, match="12 are left out"):
            scored(folder, table.assign(patient_id=table["patient_id"] + ".0"), tmp_path, **flags)
    assert scored(folder, slo.assign(split="test"), tmp_path)[0] == held_out(slo)


def test_training_images_are_scored_only_on_purpose(run, tmp_path):
    folder, rows = run
    train = rows[rows["split"] == "train"]
    with pytest.raises(InputError, match=r"no case under --split test.*--split train"):
        scored(folder, train.assign(split="test"), tmp_path, same_patients=False)
    assert scored(folder, train, tmp_path, split="train")[0] == set(train["file_name"])


def test_a_run_inherits_the_record_of_the_model_that_it_began_with(run, tmp_path):
    folder, rows = run
    shutil.copytree(folder / "model", tmp_path / "later/model")
    record_seen(tmp_path / "later", [], earlier=folder / "model")
    assert scored(tmp_path / "later", rows.assign(split="test"), tmp_path)[0] == held_out(rows)


def test_a_stored_run_without_a_record_is_held_to_its_own_audit(run, tmp_path):
    folder, rows = run
    stored = shutil.copytree(folder, tmp_path / "stored", ignore=shutil.ignore_patterns(SEEN_FILE))
    record_seen(tmp_path, [], earlier=stored)
    assert not (tmp_path / SEEN_FILE).exists()
    files, notes = scored(stored, rows.assign(split="test"), tmp_path)
    assert (files, "only the patients of its own audit" in notes) == (held_out(rows), True)
    assert scored(stored, rows, tmp_path, split="all")[0] == held_out(rows)
    (stored / "audit/cases.csv").unlink()
    assert "could not be kept out" in scored(stored, rows, tmp_path)[1]


def test_a_held_out_image_is_not_taken_for_a_training_one_that_it_resembles(tmp_path):
    picture = np.tile(np.arange(0, 256, 8, dtype=np.uint8), (32, 1))
    train, test = (
        as_rows(Dataset.from_dict({"image": [Image.fromarray(each)]}), split="test")["test"]
        for each in (picture, picture + 1)
    )
    for held_out, unseen in (([], False), ([test], True)):
        record_seen(tmp_path, [train], held_out=held_out)
        assert list(unseen_cases(tmp_path, Cases(test), {}, "test", None)[0]) == [unseen]
    (tmp_path / SEEN_FILE).write_text('{"format_version": 1, "cases": {"thumbnail": ["x"]}}')
    with pytest.raises(InputError, match="is damaged"):
        unseen_cases(tmp_path, Cases(test), {}, "test", None)
