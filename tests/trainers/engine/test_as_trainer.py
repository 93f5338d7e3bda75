"""The trainers as a `transformers` user meets them: own models, plain datasets, and `Trainer`'s own arguments."""

import inspect
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from datasets import ClassLabel, Dataset
from peft import LoraConfig
from PIL import Image
from sklearn.metrics import roc_auc_score
from transformers import (
    AutoConfig,
    AutoModelForImageClassification,
    AutoModelForSemanticSegmentation,
    EarlyStoppingCallback,
    Trainer,
    TrainingArguments,
    ViTImageProcessorPil,
)

from fairdomain_hf import InputError, load_dataset, wrap
from fairdomain_hf.models import present
from fairdomain_hf.trainers import (
    METHODS,
    DAFormerSettings,
    DAFormerTrainer,
    FairTrainer,
    G2DMTrainer,
    IRMTrainer,
    Losses,
)
from tests.trainers.lineup import MIT
from tests.trainers.tiny import VIT, Interrupt, differing, small_unet, state_of

SIZE = 32


def boxes(count, seed=0, **columns):
    """Bright boxes, which the mask marks. A wide one has the label 1. Even rows are of women."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(count):
        mask, label = np.zeros((SIZE, SIZE), np.uint8), number // 2 % 2
        top, left = rng.integers(2, 8, 2)
        mask[top : top + 14, left : left + 8 + 14 * label] = 1
        image = Image.fromarray((120 * mask + rng.integers(100, size=mask.shape)).astype(np.uint8))
        rows.append({"image": image, "mask": Image.fromarray(mask), "label": label, "sex": "FM"[number % 2]})
    return Dataset.from_dict({name: [row[name] for row in rows] for name in rows[0]} | columns)


def arguments(folder, **changes):
    quiet = {"use_cpu": True, "disable_tqdm": True, "save_strategy": "no"}
    return TrainingArguments(str(folder), **quiet | changes)


def segformer():
    torch.manual_seed(0)
    config = AutoConfig.for_model(**MIT, decoder_hidden_size=8, id2label={0: "background", 1: "box"})
    return AutoModelForSemanticSegmentation.from_config(config)


def vit():
    torch.manual_seed(0)
    return AutoModelForImageClassification.from_config(AutoConfig.for_model(**VIT | {"image_size": SIZE}))


def linear(task="classification", class_names=("narrow", "wide")):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * SIZE**2, len(class_names)))
    return wrap(module, task=task, class_names=list(class_names), image_size=SIZE)


def unet():
    torch.manual_seed(0)
    return wrap(small_unet(2), task="segmentation", class_names=["background", "box"], image_size=SIZE)


def small_processor():
    return ViTImageProcessorPil(size={"height": SIZE, "width": SIZE})


WITHOUT_US = """
import json, sys
sys.modules["fairdomain_hf"] = None
import torch, transformers
from PIL import Image
from transformers.models.auto.image_processing_auto import AutoImageProcessor
for name, auto in [("segmenter", "SemanticSegmentation"), ("classifier", "ImageClassification")]:
    model = getattr(transformers, f"AutoModelFor{auto}").from_pretrained(name)
    inputs = AutoImageProcessor.from_pretrained(name)(Image.open("box.png").convert("RGB"), return_tensors="pt")
    logits = model(**inputs).logits
    if logits.ndim == 4:
        logits = torch.nn.functional.interpolate(logits, (32, 32), mode="bilinear")
    print(json.dumps([type(model).__name__, model.config.id2label[1], logits.tolist()]))
"""


def test_stock_models_train_on_plain_datasets_and_load_without_this_package(tmp_path):
    source, target, args = boxes(12), boxes(8, seed=1), arguments(tmp_path / "out")
    named = source.cast_column("label", ClassLabel(names=["narrow", "wide"]))
    shared = {"args": args, "processing_class": small_processor()}
    lora = LoraConfig(r=2, target_modules=r".*\.(query|q_proj)")
    trainers = {
        "segmenter": DAFormerTrainer(segformer(), train_dataset=source, target_dataset=target, **shared),
        "classifier": IRMTrainer(vit(), train_dataset=named, peft_config=lora, **shared),
    }
    for name, trainer in trainers.items():
        before = state_of(trainer.network)
        trainer.train()
        assert (trainer.state.global_step, trainer.state.epoch) == (6, 3)
        moved = differing(before, state_of(trainer.network))
        assert any("lora_B" in part for part in moved) == (name == "classifier")
        assert any("patch_embeddings" in part for part in moved) == (name == "segmenter")
        trainer.save_model(tmp_path / name)
    assert (args.max_steps, args.per_device_train_batch_size, trainers["classifier"].batch_size) == (-1, 8, 9)

    source[0]["image"].save(tmp_path / "box.png")
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_US], cwd=tmp_path, text=True)
    found = [json.loads(line) for line in printed.splitlines()]
    assert [each[:2] for each in found] == [
        ["SegformerForSemanticSegmentation", "box"],
        ["ViTForImageClassification", "wide"],
    ]
    for trainer, (_, _, logits) in zip(trainers.values(), found, strict=True):
        unlabelled = source.select([0]).select_columns("image")
        np.testing.assert_allclose(trainer.predict(unlabelled).predictions, logits, atol=1e-5)


def test_a_trained_head_without_names_keeps_the_meaning_that_the_datasets_numbers_gave_it(tmp_path):
    model, rows = vit().eval(), boxes(4).cast_column("label", ClassLabel(names=["glaucoma", "normal"]))
    inputs = small_processor()([image.convert("RGB") for image in rows["image"]], return_tensors="pt")
    glaucoma = model(**inputs).logits[:, 0].detach()
    trainer = FairTrainer(model, arguments(tmp_path), train_dataset=rows, processing_class=small_processor())
    assert model.config.id2label == {0: "glaucoma", 1: "normal"}
    np.testing.assert_allclose(trainer.predict(rows).predictions[:, 1], glaucoma, atol=1e-6)


@pytest.mark.parametrize(("labels", "classes"), [([0, 1, 0], ["0", "1"]), ([0, 1, 2], ["tench", "goldfish", "shark"])])
def test_bare_numbers_are_a_checkpoints_classes_only_if_they_are_as_many(tmp_path, labels, classes):
    config = AutoConfig.for_model(**VIT | {"image_size": SIZE}, id2label={0: "tench", 1: "goldfish", 2: "shark"})
    for part in (AutoModelForImageClassification.from_config(config), small_processor()):
        part.save_pretrained(tmp_path / "fish")
    trainer = FairTrainer(str(tmp_path / "fish"), arguments(tmp_path), train_dataset=boxes(3, label=labels))
    assert (trainer.network.config.class_names, trainer.source.labels.tolist()) == (classes, labels)


def test_unnamed_classes_are_scored_against_labels_that_are_numbers(tmp_path):
    trainer = FairTrainer(vit(), arguments(tmp_path), train_dataset=boxes(4), processing_class=small_processor())
    numbered = load_dataset({"train": boxes(4)}, task="classification")["train"]
    assert trainer.predict(numbered).label_ids.tolist() == [0, 0, 1, 1]


def test_the_users_own_object_keeps_the_processor_that_it_was_trained_with(tmp_path):
    model = segformer()
    trainer = FairTrainer(model, arguments(tmp_path), train_dataset=boxes(4), processing_class=small_processor())
    assert present(model)[1].shape == (SIZE, SIZE)
    trainer.create_model_card(finetuned_from="org/name")
    assert "resized to 32 x 32 px" in (tmp_path / "README.md").read_text()


def test_attributes_are_optional_in_the_target_and_in_predict_but_not_where_groups_are_scored(tmp_path):
    bare = boxes(4, seed=1).remove_columns("sex")
    rows = {"train_dataset": boxes(12), "target_dataset": bare, "processing_class": small_processor()}
    trainer = DAFormerTrainer(segformer(), arguments(tmp_path), **rows, fia="sex", attributes="sex")
    assert not trainer.next_batch().target.attribute_ids.any()
    metrics = trainer.predict(bare).metrics
    assert metrics["test_worst_score"] == metrics["test_score"]
    with pytest.raises(InputError, match="eval_dataset has no attribute 'sex'"):
        FairTrainer(unet(), arguments(tmp_path), train_dataset=boxes(4), eval_dataset=bare, attributes="sex")


def test_the_targets_labels_are_removed_inside(tmp_path):
    def adapted(target):
        settings = DAFormerSettings(source_only=0)
        args = arguments(tmp_path, max_steps=2)
        trainer = DAFormerTrainer(unet(), args, train_dataset=boxes(8), target_dataset=target, settings=settings)
        trainer.train()
        assert trainer.next_batch().target.labels is None
        assert settings.teacher_momentum is None
        return state_of(trainer.network)

    target = boxes(8, seed=1)
    assert not differing(adapted(target), adapted(target.remove_columns(["mask", "label"])))
    assert differing(adapted(target), adapted(boxes(8, seed=2)))


def test_evaluate_scores_each_group_and_predict_gives_the_logits_behind_them(tmp_path):
    rows = boxes(23, seed=1, sex=["F", "M"] * 10 + ["X"] * 3)
    trainer = FairTrainer(
        linear(),
        arguments(tmp_path, per_device_eval_batch_size=5),
        train_dataset=boxes(8),
        eval_dataset=rows,
        attributes="sex",
        compute_metrics=lambda found: {"accuracy": (found.predictions.argmax(1) == found.label_ids).mean()},
    )
    metrics, (logits, labels, predicted) = trainer.evaluate(), trainer.predict(rows)
    margins, sex = logits[:, 1] - logits[:, 0], np.array(rows["sex"])
    areas = {name.lower(): roc_auc_score(labels[sex == name], margins[sex == name]) for name in "FM"}
    expected = {
        "score": roc_auc_score(labels, margins),
        "worst_score": min(areas.values()),
        "loss": np.log1p(np.exp(np.where(labels == 1, -margins, margins))).mean(),
        "accuracy": ((margins > 0) == labels).mean(),
    } | {f"score/sex={name}": area for name, area in areas.items()}
    assert labels.tolist() == list(rows["label"])
    assert areas["f"] != areas["m"]
    assert {name: metrics[f"eval_{name}"] for name in expected} == pytest.approx(expected, abs=1e-5)
    assert predicted["test_worst_score"] == metrics["eval_worst_score"]
    assert "eval_score/sex=x" not in metrics
    assert trainer.state.log_history[-1]["eval_score"] == metrics["eval_score"]
    assert trainer.evaluate({"old": rows})["eval_old_score"] == metrics["eval_score"]


def stopping(folder, metric="score/sex=f", **options):
    by_epoch = {"eval_strategy": "epoch", "save_strategy": "epoch", "num_train_epochs": 9, "learning_rate": 0}
    args = arguments(folder, load_best_model_at_end=True, metric_for_best_model=metric, **by_epoch)
    rows = {"train_dataset": boxes(12), "eval_dataset": boxes(12, seed=1), "attributes": ["sex"]}
    return FairTrainer(linear(), args, **rows, callbacks=[EarlyStoppingCallback(3)], **options)


@pytest.mark.parametrize("metric", [None, "worst_score", "score/sex=f"])
def test_early_stopping_counts_epochs_and_keeps_its_count_across_a_resume(tmp_path, metric):
    """Nothing is learned, so the first epoch is the best, and the fourth is the last."""
    stopped = stopping(tmp_path, metric)
    stopped.add_callback(Interrupt(7))
    with pytest.raises(KeyboardInterrupt):
        stopped.train()
    resumed = stopping(tmp_path, metric)
    resumed.train(resume_from_checkpoint=True)
    assert (resumed.state.epoch, resumed.state.global_step) == (4, 8)
    assert resumed.state.best_model_checkpoint == str(tmp_path / "checkpoint-2")


def test_a_finished_checkpoint_takes_no_further_step_and_one_of_another_model_is_refused(tmp_path):
    args = arguments(tmp_path, max_steps=3, save_strategy="steps")
    FairTrainer(linear(), args, train_dataset=boxes(12)).train()
    assert FairTrainer(linear(), args, train_dataset=boxes(12)).train(resume_from_checkpoint=True).global_step == 3
    with pytest.raises(InputError, match="another model or method"):
        FairTrainer(unet(), args, train_dataset=boxes(12)).train(resume_from_checkpoint=True)


def test_an_own_loss_and_optimiser_take_the_place_of_ours(tmp_path):
    model = linear()
    bias = list(model.parameters())[-1]
    before = bias.detach().clone()
    FairTrainer(
        model,
        arguments(tmp_path, max_steps=1, max_grad_norm=0),
        train_dataset=boxes(8),
        compute_loss_func=lambda outputs, labels, num_items_in_batch: outputs.logits[:, 0].sum(),
        optimizers=(torch.optim.SGD([bias], lr=0.5), None),
    ).train()
    assert (bias - before).tolist() == pytest.approx([-0.5, 0])


def test_label_smoothing_moves_a_share_of_each_label_to_all_classes(tmp_path):
    trainer = FairTrainer(linear(), arguments(tmp_path, label_smoothing_factor=0.2), train_dataset=boxes(4))
    logits, labels, metrics = trainer.predict(boxes(4))
    surprise = -torch.tensor(logits).log_softmax(1).numpy()
    assert metrics["test_loss"] == pytest.approx((surprise * (0.1 + 0.8 * np.eye(2)[labels])).sum(1).mean(), rel=1e-5)


def test_ignored_pixels_reach_no_loss_and_no_class_count(tmp_path):
    def hidden(row):
        mask = np.array(row["mask"])
        mask[:, 16:] = 255
        return {"mask": Image.fromarray(mask)}

    settings = {"augment": False, "flip": False, "soft_dice_weight": 1.0, "dice_weight": 0.5}
    trainer = METHODS["daformer-dg"](unet(), arguments(tmp_path), train_dataset=boxes(8).map(hidden), settings=settings)
    source = trainer.next_batch().source
    outputs = trainer.run(source)
    (gradient,) = torch.autograd.grad(trainer.supervised_loss(outputs, source), outputs.logits)
    assert gradient[..., :16].all()
    assert not gradient[..., 16:].any()
    assert trainer.row_chances.sum() == pytest.approx(1)


class OwnLosses(FairTrainer):
    def losses(self, batch, phase) -> Losses:
        return super().losses(batch, phase)


@pytest.mark.parametrize(
    ("method", "model", "options", "words"),
    [
        (G2DMTrainer, linear, {}, "features"),
        (FairTrainer, linear, {"objective": "adversarial", "attributes": "sex"}, "features"),
        (DAFormerTrainer, unet, {"target_dataset": boxes(2), "settings": {"feature_distance_weight": 1}}, "features"),
        (DAFormerTrainer, unet, {}, "target_dataset"),
        (DAFormerTrainer, linear, {}, "is for segmentation"),
        (OwnLosses, lambda: linear("multi-label"), {}, "does multi-label"),
        (FairTrainer, lambda: linear("multi-label"), {"objective": "fcl"}, "not for multi-label"),
        (FairTrainer, lambda: small_unet(2), {}, "wrap"),
        (FairTrainer, linear, {"attributes": "race"}, "no attribute 'race'"),
        (FairTrainer, linear, {"data_collator": list}, "data_collator"),
        (FairTrainer, linear, {"train_dataset": boxes(4).remove_columns("label")}, "needs a label"),
        (FairTrainer, linear, {"train_dataset": boxes(4, label=["no", "yes"] * 2)}, "narrow and wide"),
        (IRMTrainer, linear, {"settings": DAFormerSettings()}, "IRMSettings"),
        (IRMTrainer, linear, {"settings": {"penalty_wieght": 2}}, "--penalty-weight"),
    ],
)
def test_what_cannot_work_is_refused_when_the_trainer_is_built(tmp_path, method, model, options, words):
    with pytest.raises(InputError, match=words):
        method(model(), arguments(tmp_path), **{"train_dataset": boxes(4)} | options)


def test_masks_of_other_classes_are_neither_trained_on_nor_scored(tmp_path):
    other = load_dataset({"train": boxes(4)}, mask_values="1=lung")["train"]
    with pytest.raises(InputError, match="predicts background and box, but the masks have background and lung"):
        FairTrainer(unet(), arguments(tmp_path), train_dataset=other)
    with pytest.raises(InputError, match="but the masks have background and lung"):
        FairTrainer(unet(), arguments(tmp_path), train_dataset=boxes(4)).evaluate(other)


def test_masks_of_black_and_white_are_two_classes(tmp_path):
    rows = boxes(4).map(lambda row: {"mask": Image.fromarray(255 * np.array(row["mask"]))})
    trainer = FairTrainer(unet(), arguments(tmp_path), train_dataset=rows)
    assert np.unique(list(trainer.source.masks())).tolist() == [0, 1]


def test_training_patients_may_not_choose_the_checkpoint(tmp_path):
    rows = {"train_dataset": boxes(4, patient_id=[1, 2, 3, 4]), "eval_dataset": boxes(4, 1, patient_id=[4, 5, 6, 7])}
    args = arguments(tmp_path, load_best_model_at_end=True, eval_strategy="epoch", save_strategy="epoch")
    for given in (rows, rows | {"eval_dataset": {"old": rows["eval_dataset"]}}):
        with pytest.raises(InputError, match="1 patients are in"):
            FairTrainer(linear(), args, **given)


def test_a_metric_that_evaluate_will_not_give_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match="score/sex=f, score/sex=m"):
        stopping(tmp_path, "score/sex=female")


PRIVATE_PARTS = {
    "_save_checkpoint": ["self", "model", "trial"],
    "_load_optimizer_and_scheduler": ["self", "checkpoint"],
    "_save_optimizer_and_scheduler": ["self", "output_dir"],
    "_save_scaler": ["self", "output_dir"],
}


def test_the_private_methods_that_are_overridden_or_called_are_as_assumed():
    assert {name: list(inspect.signature(getattr(Trainer, name)).parameters) for name in PRIVATE_PARTS} == PRIVATE_PARTS
    ours = {part for method in METHODS.values() for part in method.__mro__ if part not in Trainer.__mro__}
    private = {name for part in ours for name in vars(part) if name.startswith("_") and not name.endswith("__")}
    assert private & set(dir(Trainer)) == {"_save_checkpoint", "_load_optimizer_and_scheduler"}


def test_an_evaluation_runs_the_network_once_on_each_image(tmp_path):
    trainer, images = FairTrainer(linear(), arguments(tmp_path), train_dataset=boxes(4)), []
    trainer.network.register_forward_pre_hook(lambda _, inputs: images.append(len(inputs[0])))
    assert {"eval_loss", "eval_score"} <= trainer.evaluate(boxes(6)).keys()
    assert sum(images) == 6
