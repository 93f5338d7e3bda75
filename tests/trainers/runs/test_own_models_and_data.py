"""`train` on a user's own model, on data in memory, on findings and on volumes."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from datasets import Dataset, DatasetDict
from PIL import Image
from transformers import AutoModelForSemanticSegmentation

from fairdomain_hf import InputError, evaluate_model, load_dataset, train
from fairdomain_hf.trainers import Run
from tests.trainers.engine.test_as_trainer import boxes, linear, segformer, small_processor, unet
from tests.trainers.tiny import DATA, TINY_CONFIGS, differing, state_of

QUICK = {"use_cpu": True, "bf16": False, "disable_tqdm": True, "max_steps": 2}


@pytest.fixture(scope="module")
def data():
    return DatasetDict(train=boxes(16), test=boxes(12, seed=1))


def test_a_wrapped_unet_learns_from_plain_datasets_and_is_audited_and_evaluated(data, tmp_path):
    model, options = unet(), QUICK | {"max_steps": 30, "learning_rate": 0.02, "attributes": ["sex"]}
    before = state_of(model)
    run = train(model=model, data=data, output_dir=tmp_path / "run", **options)
    dice = pd.read_csv(run.folder / "audit" / "cases.csv")["dice:box"]
    assert dice.mean() > 0.8
    assert not differing(before, state_of(model))
    evaluate_model(run.folder, data, tmp_path / "again", attributes="sex")
    assert pd.read_csv(tmp_path / "again" / "cases.csv")["dice:box"].tolist() == pytest.approx(dice.tolist())
    Run.prepare(model=model, data=data, output_dir=run.folder, **options)
    with pytest.raises(InputError, match="the model changed"):
        Run.prepare(model=run.trainer.network, data=data, output_dir=run.folder, **options)


def test_a_stock_checkpoint_gets_the_datas_classes_and_is_saved_as_its_own_class(tmp_path):
    for part in (segformer(), small_processor()):
        part.save_pretrained(tmp_path / "stock")
    run = train(model=tmp_path / "stock", data=load_dataset(DATA), output_dir=tmp_path / "run", **QUICK)
    saved = AutoModelForSemanticSegmentation.from_pretrained(run.folder / "model")
    assert type(saved).__name__ == "SegformerForSemanticSegmentation"
    assert list(saved.config.id2label.values()) == ["background", "rim", "cup"]
    assert not (run.folder / "model" / "modeling_fairdomain.py").exists()
    assert run.resolved["record"]["simulated"]


@pytest.mark.parametrize(
    ("without", "method", "model"),
    [("label", "erm", "fpn"), ("mask", "erm", "classifier"), ("sex", "cgdm", "classifier")],
)
def test_the_task_follows_from_the_method_or_else_the_data(data, tmp_path, without, method, model):
    rows = data.remove_columns(without).map(lambda _, row: {"domain": "ab"[row % 2]}, with_indices=True)
    assert Run.prepare(data=rows, method=method, target="b", output_dir=tmp_path, **QUICK).resolved["model"] == model


def findings(count, seed):
    """Each finding brightens a channel of its own. Every fifth label of the second is unknown."""
    rng = np.random.default_rng(seed)
    present = rng.integers(2, size=(count, 2))
    pixels = rng.integers(100, size=(count, 32, 32, 3)) + 120 * np.c_[present, np.zeros(count)][:, None, None]
    labels = {
        "label:red": present[:, 0].tolist(),
        "label:green": [int(x) if i % 5 else None for i, x in enumerate(present[:, 1])],
    }
    return Dataset.from_dict({"image": [Image.fromarray(each.astype(np.uint8)) for each in pixels], **labels})


def test_a_classifier_learns_several_findings_at_once_and_an_unknown_label_moves_nothing(tmp_path):
    options = QUICK | {"data": DatasetDict(train=findings(40, 0), test=findings(40, 1)), "blank_labels": "ignore"}
    options |= {"model_config": TINY_CONFIGS["classifier"], "max_steps": 30, "learning_rate": 0.02, "image_size": 32}
    run = train(output_dir=tmp_path / "run", **options)
    cases = pd.read_csv(run.folder / "audit" / "cases.csv")
    for name in ("red", "green"):
        known = cases.dropna(subset=f"label:{name}")
        assert ((known[f"score:{name}"] > 0.5) == known[f"label:{name}"]).mean() > 0.9
    source = run.trainer.source.take(np.arange(5), run.trainer.args.device)
    outputs = run.trainer.run(source)
    (gradient,) = torch.autograd.grad(run.trainer.supervised_loss(outputs, source), outputs.logits)
    assert (gradient == 0).sum(1).tolist() == [1, 0, 0, 0, 0]
    for refused in ({"method": "cgdm", "target": "all"}, {"objective": "fcl", "attributes": "sex"}):
        with pytest.raises(InputError, match="multi-label"):
            Run.prepare(output_dir=tmp_path / "other", **options | refused)


def test_volumes_train_by_slice_are_scored_whole_and_the_model_remembers_the_window(tmp_path):
    nibabel, rows = pytest.importorskip("nibabel"), []
    for number in range(6):
        mask = np.zeros((32, 32, 4), np.uint8)
        mask[4 + number : 24, 8:24, 1:3] = 1
        noise = np.random.default_rng(number).integers(60, size=mask.shape)
        for name, voxels in {"": (150 * mask + noise - 50).astype(np.int16), "-mask": mask}.items():
            nibabel.save(nibabel.Nifti1Image(voxels, np.diag([1, 1, 3, 1])), tmp_path / f"{number}{name}.nii.gz")
        rows.append([f"{number}.nii.gz", f"{number}-mask.nii.gz", ["train", "train", "validation", "test"][number % 4]])
    pd.DataFrame(rows, columns=["file_name", "mask_file_name", "split"]).to_csv(tmp_path / "metadata.csv", index=False)
    options = QUICK | {"data": tmp_path / "metadata.csv", "mask_values": "1=organ"}
    tiny = {"model_config": TINY_CONFIGS["fpn"], "image_size": 32, "load_best_model_at_end": True}
    run = train(window="40,400", output_dir=tmp_path / "run", **options, **tiny)
    cases = pd.read_csv(run.folder / "audit" / "cases.csv")
    assert (len(run.trainer.source), cases["reference_pixels:organ"].tolist()) == (16, [17 * 16 * 2])
    assert (
        json.loads((run.folder / "model" / "preprocessor_config.json").read_text())["grey_scaling"] == "window:40,400"
    )
    further = Run.prepare(model=run.folder, output_dir=tmp_path / "further", **options)
    assert further.roles.facts.grey_scaling == further.trainer.processor.grey_scaling == "window:40,400"


@pytest.mark.parametrize(("labels", "indices"), [([0, 1, 2], [0, 1, 2]), (["a", "b", "c"], [1, 2, 0])])
def test_a_wrapped_classifier_keeps_the_order_of_its_logits(tmp_path, labels, indices):
    rows = {"train": boxes(3, label=labels), "test": boxes(3, seed=1, label=labels)}
    run = Run.prepare(
        data=DatasetDict(rows), model=linear(class_names=["c", "a", "b"]), output_dir=tmp_path, use_cpu=True
    )
    assert run.trainer.network.config.class_names == ["c", "a", "b"]
    assert run.trainer.source.labels.tolist() == indices


def test_a_plateau_schedule_keeps_its_rate_while_the_score_rises(tmp_path):
    rows = DatasetDict(train=boxes(4), validation=boxes(4, seed=1), test=boxes(4, seed=2))
    schedule = {"lr_scheduler_type": "reduce_lr_on_plateau", "lr_scheduler_kwargs": {"patience": 0}}
    run = Run.prepare(data=rows, model=unet(), output_dir=tmp_path, eval_strategy="steps", **schedule, **QUICK)
    run.trainer.create_optimizer_and_scheduler(2)
    rates = []
    for score in (0.5, 0.6, 0.55):
        run.trainer.lr_scheduler.step(score)
        rates.append(run.trainer.optimizer.param_groups[0]["lr"] / run.trainer.args.learning_rate)
    assert rates == pytest.approx([1, 1, 0.1])
