"""`transformers.pipeline`, and its agreement with `predict` and `evaluate`."""

import base64
import copy

import numpy as np
import pytest
import torch
from datasets import Dataset
from PIL import Image
from transformers import (
    AutoModel,
    AutoProcessor,
    ImageClassificationPipeline,
    ImageSegmentationPipeline,
    ResNetConfig,
    ResNetForImageClassification,
    SegformerConfig,
    SegformerForSemanticSegmentation,
    pipeline,
)

from fairdomain_hf import InputError
from fairdomain_hf.images import read_mask
from fairdomain_hf.inference.evaluation.command import evaluate_model
from fairdomain_hf.inference.prediction.command import predict
from fairdomain_hf.models import MODELS, SEGMENTATION, FairProcessor
from fairdomain_hf.scoring import score_masks
from fairdomain_hf.tables.rows import write_table

EYE = ["background", "rim", "cup"]


def as_mask(segments):
    return sum(EYE.index(segment["label"]) * (np.array(segment["mask"]) == 255) for segment in segments)


def chance(labels):
    return next(each["score"] for each in labels if each["label"] == "glaucoma")


@pytest.mark.parametrize("name", MODELS)
def test_the_pipeline_predict_and_evaluate_agree_whatever_the_batch_size(name, saved_model, table, tmp_path):
    rows, model = table.iloc[::9].head(5).assign(split="test", domain="one").reset_index(drop=True), saved_model(name)
    rows.loc[1, ["race", "text"]] = ""
    for column in ("file_name", "mask_file_name"):
        Image.open(rows.loc[2, column]).resize((90, 50), Image.Resampling.NEAREST).save(tmp_path / f"{column}.png")
        rows.loc[2, column] = str(tmp_path / f"{column}.png")
    write_table(rows, tmp_path / "metadata.csv")
    files, patients, texts = list(rows["file_name"]), rows[["race", "gender", "age"]].to_dict("records"), rows["text"]
    pipe = pipeline(f"image-{MODELS[name].task}", model=model)
    piped = [pipe(files, attributes=patients, text=list(texts), batch_size=size) for size in (1, 3)]
    tables = [predict(model, tmp_path, tmp_path / str(size), batch_size=size).table for size in (1, 4)]
    flags = {"mask_values": "0=background,1=rim,2=cup", "positive_label": "glaucoma", "attributes": ""}
    cases = evaluate_model(model, tmp_path, tmp_path / "out", batch_size=2, protocols="none", **flags).audit.cases

    if MODELS[name].task != SEGMENTATION:
        assert cases["score:glaucoma"].nunique() == 5
        for scores in [*(list(map(chance, each)) for each in piped), *(each["score:glaucoma"] for each in tables)]:
            assert np.allclose(scores, cases["score:glaucoma"], atol=1e-6, rtol=0)
        assert chance(pipe(files[0])) != pytest.approx(cases["score:glaucoma"][0], abs=1e-5)
        return
    masks = [as_mask(segments) for segments in piped[0]]
    assert masks[2].shape == (50, 90)
    assert any(len(np.unique(mask)) > 1 for mask in masks)
    assert any((as_mask(pipe(file)) != mask).any() for file, mask in zip(files, masks, strict=True))
    for row, mask in enumerate(masks):
        assert np.array_equal(as_mask(piped[1][row]), mask)
        for size, found in zip("14", tables, strict=True):
            assert np.array_equal(read_mask(tmp_path / size / found["prediction_file_name"][row]), mask)
        scores = score_masks(read_mask(rows["mask_file_name"][row]), mask, EYE)
        assert cases.iloc[row][list(scores)].to_dict() == pytest.approx(scores, nan_ok=True)


def test_an_image_may_come_in_any_usual_form_and_keeps_its_depth(saved_model, table, tmp_path):
    pipe = pipeline("image-classification", model=saved_model("classifier"))
    deep = np.array(Image.open(table["file_name"][0]).convert("L")).astype(np.uint16) * 16
    Image.fromarray(deep).save(path := tmp_path / "deep.png")
    encoded = base64.b64encode(path.read_bytes()).decode()
    forms = (str(path), path, Image.open(path), deep, encoded, f"data:image/png;base64,{encoded}", {"image": path})
    with torch.no_grad():
        expected = pipe.model(**pipe.image_processor([deep])).logits.softmax(1)[0, 1].item()
    assert [chance(labels) for labels in pipe(forms)] == pytest.approx([expected] * 7)
    assert len(pipe(images=path, top_k=1)) == 1


def test_rows_keywords_and_streams_carry_attributes_and_text_alike(saved_model, table):
    folder, file, patient = saved_model("lvit"), table["file_name"][0], {"race": "Asian", "gender": "male"}
    model, processor = AutoModel.from_pretrained(folder), AutoProcessor.from_pretrained(folder)
    with torch.no_grad():
        expected = model(**processor([file], [patient], text="the left rim")).logits.argmax(1)[0].numpy()
    pipe = pipeline("image-segmentation", model=model, image_processor=processor)
    rows = [{"image": file, "attributes": patient, "text": "the left rim"}, {"image": file, **patient}]
    found = [pipe(file, attributes=patient, text="the left rim"), pipe(rows[0], text="another")]
    found += pipe((row for row in rows), text="the left rim", batch_size=2)
    dataset = Dataset.from_list(rows[:1])
    found += [*pipe(dataset), *pipe(dataset["image"], attributes=patient, text="the left rim")]
    assert [np.array_equal(as_mask(segments), expected) for segments in found] == [True] * 6
    assert not np.array_equal(as_mask(pipe(file, attributes=patient)), expected)
    assert type(copy.copy(pipe)) is type(pipe)


@pytest.mark.parametrize("name", ["classifier", "lvit"])
def test_a_pipeline_loads_without_asking_to_run_the_models_code(name, saved_model, monkeypatch):
    questions = []
    monkeypatch.setattr("builtins.input", lambda question: questions.append(question) or "n")
    pipeline(f"image-{MODELS[name].task}", model=saved_model(name))
    assert questions == []


def test_bad_input_to_a_pipeline_is_refused(saved_model, table):
    pipe, file = pipeline("image-classification", model=saved_model("classifier")), table["file_name"][0]
    for inputs, keywords, message in [
        (file, {"attributes": {"race": "Martian"}}, "It knows: asian, black, white"),
        (file, {"attributes": {"rase": "Black"}}, "reads gender, race"),
        (file, {"attributes": "Black"}, "Give each value its name"),
        ([file], {"attributes": [{}, {}]}, "as many images"),
        ({"file": file}, {}, "needs an `image`"),
        ("missing.png", {}, "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            pipe(inputs, **keywords)
    with pytest.raises(InputError, match="image-classification"):
        pipeline("image-segmentation", model=pipe.model, image_processor=pipe.image_processor)
    with torch.no_grad():
        next(pipe.model.head_parameters()).fill_(float("nan"))
    with pytest.raises(InputError, match="not finite"):
        pipe(file)


def test_a_pipeline_is_published_by_its_parts_own_methods(saved_model, monkeypatch):
    """transformers' method would make a public repository."""
    pipe, pushed = pipeline("image-classification", model=saved_model("classifier")), []
    for part in (type(pipe.model), FairProcessor):
        monkeypatch.setattr(part, "push_to_hub", lambda self, name, **options: pushed.append((self, name, options)))
    assert type(pipe).push_to_hub is not ImageClassificationPipeline.push_to_hub
    pipe.push_to_hub("org/name", revision="draft")
    assert pushed == [(part, "org/name", {"revision": "draft"}) for part in (pipe.model, pipe.image_processor)]


def test_other_models_get_the_stock_pipelines(table):
    sizes = {"hidden_sizes": [8, 8, 8, 8], "depths": [1, 1, 1, 1]}
    segformer = SegformerConfig(**sizes, num_attention_heads=[1] * 4, decoder_hidden_size=8)
    for task, model, stock in [
        ("image-classification", ResNetForImageClassification(ResNetConfig(**sizes)), ImageClassificationPipeline),
        ("image-segmentation", SegformerForSemanticSegmentation(segformer), ImageSegmentationPipeline),
    ]:
        pipe = pipeline(task, model=model.eval(), image_processor=FairProcessor(64), batch_size=2)
        assert (type(pipe), pipe.task, pipe._batch_size) == (stock, task, 2)
        assert pipe(table["file_name"][0])[0]["label"].startswith("LABEL_")
