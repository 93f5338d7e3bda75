"""Stock checkpoints, model objects, wrapped modules and data in memory, against transformers' own results."""

import numpy as np
import pytest
import torch
from datasets import ClassLabel, Dataset
from PIL import Image
from sklearn.metrics import roc_auc_score
from transformers import pipeline

from fairdomain_hf import InputError, audit, plan
from fairdomain_hf.data import as_rows
from fairdomain_hf.images import read_mask
from fairdomain_hf.inference.evaluation.command import evaluate_model
from fairdomain_hf.inference.prediction.command import predict
from fairdomain_hf.inference.scorer import score_cases
from fairdomain_hf.models import present
from fairdomain_hf.scoring import group_scores
from fairdomain_hf.tables.rows import write_table
from tests.inference.stock import resnet, segformer, thresholding


@pytest.fixture
def photos(table, tmp_path):
    """Colour pictures of several shapes."""
    (folder := tmp_path / "photos").mkdir()
    for row, size in enumerate([(64, 64), (90, 50), (41, 77), (130, 120)]):
        planes = [Image.open(table["file_name"][3 * row + plane]).convert("L") for plane in range(3)]
        Image.merge("RGB", planes).resize(size).save(folder / f"{row}.png")
    return sorted(folder.iterdir())


def test_a_stock_classifier_gives_the_probabilities_of_transformers_pipeline(photos, tmp_path):
    names = ["tench, Tinca tinca", "crane", "Crane"]
    for part in resnet(names):
        part.save_pretrained(tmp_path / "model")
    table = predict(tmp_path / "model", photos[0].parent, tmp_path / "out").table
    piped = pipeline("image-classification", model=tmp_path / "model")(list(map(str, photos)))
    expected = np.array([[{each["label"]: each["score"] for each in found}[name] for name in names] for found in piped])
    assert expected.std(0).min() > 1e-3
    found = table[["score:tench, Tinca tinca", "score:crane", "score:Crane (2)"]]
    assert np.allclose(found, expected, atol=1e-5, rtol=0)
    assert np.allclose(table["confidence"], expected.max(1), atol=1e-5, rtol=0)


def test_a_stock_segformers_masks_are_those_of_its_own_post_processing(photos, tmp_path):
    model, processor = segformer(["wall", "bed, cot", "sky"])
    for part in (model, processor):
        part.save_pretrained(tmp_path / "model")
    pictures = [Image.open(photo).copy() for photo in photos]
    with torch.no_grad():
        outputs = model(**processor(pictures, return_tensors="pt"))
    expected = processor.post_process_semantic_segmentation(outputs, [picture.size[::-1] for picture in pictures])
    assert len(expected[1].unique()) > 1
    predict(tmp_path / "model", photos, tmp_path / "folder")
    predict(model.train(), pictures, tmp_path / "object", processor=processor)
    assert model.training
    for row, mask in enumerate(expected):
        for name in ("folder", "object"):
            assert np.array_equal(read_mask(tmp_path / name / f"masks/{row}.png"), mask)

    # The model has no background, so that is all but the class which is asked for.
    rows = Dataset.from_dict(
        {"image": pictures, "mask": [Image.fromarray((mask == 2).byte().numpy()) for mask in expected]}
    )
    flags = {"mask_values": "1=plaster", "label_map": "plaster=sky", "resamples": 100}
    assert (
        list(evaluate_model(tmp_path / "model", rows, tmp_path / "out", **flags).audit.cases["dice:plaster"]) == [1] * 4
    )


def spots(count):
    """Each image has 16 bright pixels. Its mask has 12 of them and ignores 2, so Dice is 2 * 12 / (12 + 14)."""
    image, mask = np.zeros((8, 8), np.uint8), np.zeros((8, 8), np.uint8)
    image[:2], mask[0], mask[1, :4], mask[1, 4:6] = 255, 1, 1, 255
    pictures = {"image": image, "mask": mask}
    columns = {
        name: [Image.fromarray(np.roll(each, row, 0)) for row in range(count)] for name, each in pictures.items()
    }
    return Dataset.from_dict(columns | {"sex": ["f", "m"] * (count // 2)})


def test_a_wrapped_module_is_evaluated_on_a_dataset_in_memory_without_its_ignored_pixels(tmp_path):
    flags = {"attributes": "sex", "mask_values": "1=spot,255=ignore", "require": {"dice": 0.95}, "resamples": 100}
    result = evaluate_model(thresholding(), spots(8), tmp_path / "out", **flags).audit
    assert list(result.cases["dice:spot"]) == pytest.approx([24 / 26] * 8)
    assert result.settings.require == {"dice": 0.95}
    assert result.to_dict()["headline"]["verdict"] == "degraded"
    assert (tmp_path / "out/worst_cases.html").is_file()


def test_one_call_scores_labelled_and_unlabelled_rows_alike():
    model, processor = present(thresholding())
    data = spots(4).map(lambda _, row: {"mask": None} if row == 3 else {}, with_indices=True)
    rows = as_rows(data, split="test", mask_values="1=spot,255=ignore")["test"]
    cases = score_cases(model, processor, rows)
    assert list(cases["sex"]) == list("fmfm")
    assert list(cases["dice:spot"]) == pytest.approx([24 / 26] * 3 + [np.nan], nan_ok=True)
    assert list(cases["size:spot"]) == [0.25] * 4
    assert group_scores(cases).overall == pytest.approx(24 / 26)
    masks = []
    score_cases(model, processor, rows, on_case=lambda _case, answer: masks.append(answer.values))
    assert np.array_equal(masks[1], np.array(rows[1]["image"]) // 255)


def test_a_dataset_in_memory_gives_a_table_that_plan_and_audit_read(table, tmp_path):
    model, processor = resnet(["well", "ill"])
    rows = Dataset.from_dict(
        {"image": [Image.open(file) for file in table["file_name"]], "label": [0, 1] * 24, "sex": list("ffmm") * 12}
    ).cast_column("label", ClassLabel(names=["well", "ill"]))
    found = predict(model, rows, tmp_path / "new", processor=processor).table
    expected = roc_auc_score(rows["label"], found["score:ill"])
    evaluated = evaluate_model(model, rows, tmp_path / "out", processor=processor, resamples=100).audit
    for result in (evaluated, audit(tmp_path / "new/predictions.csv", resamples=100)):
        assert result.to_dict(withhold=False)["results"][0]["overall"] == pytest.approx(expected)
    predict(model, rows.remove_columns("label"), tmp_path / "bare", processor=processor)
    assert plan(tmp_path / "bare/predictions.csv", "sex", labels=40).table["to_label"].sum() == 40


def test_findings_are_scored_one_by_one_in_predict_evaluate_and_the_pipeline(table, tmp_path):
    model, processor = present(*resnet(["Edema", "mass", "nodule"], problem_type="multi_label_classification"))
    rows = table[["file_name", "patient_id"]].head(24).assign(split="test")
    rows = rows.assign(**{"label:mass": ["1", "0", "0", "-1"] * 6, "label:edema": list("011") * 8, "label:rib": "0"})
    write_table(rows, tmp_path / "metadata.csv")
    with torch.no_grad():
        expected = model(**processor(list(rows["file_name"]))).logits.sigmoid().numpy()
    found = predict(model, tmp_path / "metadata.csv", tmp_path / "new", processor=processor).table
    assert np.allclose(found[["score:Edema", "score:mass", "score:nodule"]], expected, atol=1e-5)
    called = ["|".join(np.array(model.config.class_names)[row >= 0.5]) or "no finding" for row in expected]
    assert list(found["prediction"]) == called
    piped = pipeline("image-classification", model=model, image_processor=processor)(rows["file_name"][0])
    assert [each["score"] for each in piped] == pytest.approx(sorted(expected[0], reverse=True), abs=1e-5)

    flags = {"processor": processor, "resamples": 100}
    with pytest.raises(InputError, match="--uncertain-labels"):
        evaluate_model(model, tmp_path, tmp_path / "out", **flags)
    result = evaluate_model(model, tmp_path, tmp_path / "out", uncertain_labels="ignore", **flags).audit
    areas = {
        each["class_name"]: each["overall"]
        for each in result.to_dict(withhold=False)["results"]
        if each["metric"] == "auc"
    }
    sure = (rows["label:mass"] != "-1").to_numpy()
    assert areas["mass"] == pytest.approx(roc_auc_score(rows["label:mass"][sure] == "1", expected[sure, 1]))
    assert areas["edema"] == pytest.approx(roc_auc_score(rows["label:edema"] == "1", expected[:, 0]))
    assert any("does not predict rib" in note for note in result.notes)
