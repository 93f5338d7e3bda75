import numpy as np
import pandas as pd
import pytest
import torch

from fairdomain_hf.errors import InputError
from fairdomain_hf.trainers import METHODS, Run, read_flags
from fairdomain_hf.trainers.objectives import GroupDRO, TrainingGroups
from fairdomain_hf.trainers.runs.folder import write_recipe
from fairdomain_hf.trainers.runs.summary import summary
from tests.trainers.tiny import PAIRS, differing, prepared, state_of

FRAME = pd.DataFrame({"sex": ["F", "m", "f", "", "f", "f"], "age": ["70", "20", "n/a", "30", "40", "50"]})


def test_groups_form_one_list_with_training_set_sizes():
    groups = TrainingGroups.find(FRAME, ["sex", "age"], {})
    assert groups.labels == ["sex=f", "sex=m", "age=60+", "age=under 60"]
    assert groups.sizes == [4, 1, 1, 4]
    assert groups.of_rows.tolist() == [[0, 2], [1, 3], [0, -1], [-1, 3], [0, 3], [0, 3]]


def test_balanced_sampling_gives_groups_equal_chances_and_unknown_patients_their_own():
    chances = TrainingGroups.find(FRAME, ["sex"], {}).balanced_chances()
    assert chances * 48 == pytest.approx([5, 20, 5, 8, 5, 5])


def test_balanced_batches_hold_the_rare_group_often(tmp_path):
    trainer = prepared(tmp_path, objective="group-dro", attributes="race", balance_groups=True).trainer
    rare = np.argmin(trainer.groups.sizes)
    drawn = np.concatenate([trainer.groups.of_rows[trainer.source_rows(), 0] for _ in range(100)])
    assert np.mean(drawn == rare) == pytest.approx(1 / 3, abs=0.06)


def test_group_dro_over_overlapping_groups_is_the_weighted_mean_of_their_losses():
    losses, groups = torch.tensor([1.0, 2.0, 6.0]), torch.tensor([[0, 2], [0, 3], [1, 3]])
    assert GroupDRO([1] * 4, step_size=0)(None, None, losses, groups).item() == pytest.approx((1.5 + 6 + 1 + 4) / 4)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_calls_the_objective_once_a_step_with_each_images_own_group(method, tmp_path):
    model = next(model for model, name in PAIRS if name == method)
    run = prepared(tmp_path, model, method, objective="adversarial", attributes="gender", dafn="race", weight_decay=0.0)
    trainer, calls = run.trainer, []
    supervised_loss, before = trainer.supervised_loss, state_of(trainer.memory.objective.head)

    def spy(outputs, sample):
        genders = trainer.source.frame["gender"].to_numpy()[sample.rows]
        calls.append(trainer.step)
        assert sample.groups[:, 0].tolist() == (genders == "male").tolist()
        assert len(outputs.moments[0].sums) == trainer.batch_size or method == "aadg"
        return supervised_loss(outputs, sample)

    trainer.supervised_loss = spy
    trainer.train()
    assert calls == [0, 1, 2, 3]
    assert differing(before, state_of(trainer.memory.objective.head)) == list(before)


def test_the_objectives_attributes_are_printed_and_recorded_and_repeat_from_the_recipe(tmp_path):
    run = prepared(tmp_path, objective="fcl", attributes="race,gender", objective_attributes="Gender", fcl_weight=2)
    assert "Objective fcl: gender=female (18), gender=male (10)." in summary(run)
    write_recipe(tmp_path, run.resolved)
    again = Run.prepare(**read_flags(["--config", str(tmp_path / "recipe.yaml")]), output_dir=tmp_path, use_cpu=True)
    assert (again.recipe.objective_attributes, again.trainer.memory.objective.settings.fcl_weight) == (["gender"], 2)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"objective": "fcl"}, "Name them with --attributes"),
        ({"objective": "fcl", "attributes": "race", "objective_attributes": " "}, "is empty"),
        ({"objective_attributes": "race"}, "needs an --objective"),
        ({"objective": "fair", "attributes": "race"}, "fcl, group-dro, adversarial, febs"),
        ({"objective": "febs", "attributes": "race", "model": "classifier"}, "not for classification"),
        ({"objective": "fcl", "objective_attributes": "height"}, "no attribute 'height'"),
        ({"objective": "fcl", "objective_attributes": "age", "bins": "age=500"}, "have 1 under age"),
        ({"objective": "fcl", "attributes": "race", "gradient_accumulation_steps": 2}, "cannot accumulate"),
        ({"objective": "fcl", "attributes": "race", "balance_groups": True, "method": "irm"}, "its own batches"),
        ({"fcl_weight": 2}, "a setting of --objective fcl"),
    ],
)
def test_what_makes_no_sense_is_refused(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        prepared(tmp_path, **changes)
