"""Flags and recipes, and which settings a stored run goes on with."""

import dataclasses
import subprocess
import sys

import pytest
import yaml
from transformers import TrainingArguments

from fairdomain_hf import InputError, trainers
from fairdomain_hf.settings import setting
from fairdomain_hf.trainers import METHODS, OBJECTIVES, FairTrainer, Run, Settings, read_flags
from fairdomain_hf.trainers.engine import defaults
from fairdomain_hf.trainers.engine.arguments import argument_kinds
from fairdomain_hf.trainers.runs.folder import write_recipe
from tests.trainers.tiny import prepared

WITHOUT_TORCH = """
import sys
from fairdomain_hf.cli import main
for flags in sys.argv[1:]:
    try:
        print("status", main(["train", "--output-dir", "run", *flags.split()]))
    except SystemExit as stop:
        print("status", stop.code)
assert not {"torch", "transformers"} & set(sys.modules)
"""


def test_help_and_refused_flags_need_no_torch(tmp_path):
    refused = [
        "--learning-rte 1",
        "--max-steps x",
        "--max-steps 0",
        "--method magic",
        "--method irm --penalty-warmup 2",
    ]
    refused += ["--deepspeed a.json", "--objective fcl", "--fcl-weight 2", "--config missing.yaml", "--bins age"]
    refused += ["--seed -1", "--learning-rate nan", "--method irm --environments sex,age"]
    command = [sys.executable, "-c", WITHOUT_TORCH, "--method fairvlm --help", *refused]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert [line[7:] for line in printed.splitlines() if line.startswith("status ")] == ["0"] + ["2"] * len(refused)
    assert all(words in " ".join(printed.split()) for words in ("--cpr-weight", "--fcl-form", "private repository"))


def test_the_arguments_that_are_read_from_the_source_are_those_of_the_class():
    kinds = argument_kinds()
    assert set(kinds) == {entry.name for entry in dataclasses.fields(TrainingArguments) if entry.init}
    names = ("seed", "learning_rate", "bf16", "optim", "report_to", "lr_scheduler_kwargs")
    assert [kinds[name] for name in names] == [int, float, bool, str, list, dict]


@pytest.mark.parametrize("registry", [METHODS, OBJECTIVES], ids=["methods", "objectives"])
def test_every_class_is_exported_with_the_settings_that_its_flags_come_from(registry):
    for name in registry.built_in:
        found = registry[name]
        assert getattr(trainers, found.__name__) is found
        assert getattr(trainers, found.settings_class.__name__) is found.settings_class is registry.settings_class(name)
        assert ">>>" in found.__doc__ or registry is OBJECTIVES


def test_a_recipe_is_read_as_typed_and_flags_override_it(tmp_path):
    (tmp_path / "recipe.yaml").write_text(
        "learning-rate: 6e-5\nmax_steps: 10\npositive_label: no\ntarget: 010\nattributes: [Sex, age]\nrounds: 2\n"
        "bins: {age: [40, 60]}\nflip: off\nsave_strategy: no\nmodel_config: {head_width: 8}\nsource:\n"
    )
    flags = ["--max_steps", "20", "--config", str(tmp_path / "recipe.yaml"), "--method", "cbst"]
    assert read_flags([*flags, "--no_dataloader_pin_memory", "--report-to", "a", "b"], max_steps=5, seed=1) == {
        "learning_rate": 6e-5,
        "max_steps": 20,
        "positive_label": "no",
        "target": ["010"],
        "attributes": ["sex", "age"],
        "bins": {"age": [40, 60]},
        "flip": False,
        "save_strategy": "no",
        "model_config": {"head_width": 8},
        "method": "cbst",
        "rounds": 2,
        "dataloader_pin_memory": False,
        "report_to": ["a", "b"],
        "seed": 1,
    }


def release(monkeypatch, **fields):
    """Register the method `custom` as a release with these settings would have it."""
    own = dataclasses.make_dataclass("Own", [(name, float, entry) for name, entry in fields.items()], bases=(Settings,))
    monkeypatch.setitem(METHODS, "custom", type("Custom", (FairTrainer,), {"settings_class": own}))


def test_a_stored_run_keeps_its_settings_when_defaults_change_and_settings_are_added(tmp_path, monkeypatch):
    release(monkeypatch, old=setting(1.0, ""))
    monkeypatch.setattr(defaults, "has_native_bf16", lambda device: False)
    write_recipe(tmp_path / "run", prepared(tmp_path / "run", method="custom", bf16=None).resolved)
    release(monkeypatch, old=setting(2.0, ""), new=setting(3.0, "", formerly=0.0), harmless=setting(4.0, ""))
    monkeypatch.setattr(defaults, "has_native_bf16", lambda device: True)
    monkeypatch.setattr(defaults, "default_learning_rate", lambda model: 0.5)

    def chosen(run):
        settings, args = run.trainer.settings, run.trainer.args
        return settings.old, settings.new, settings.harmless, args.learning_rate, args.bf16

    repeated = read_flags(["--config", str(tmp_path / "run" / "recipe.yaml")], output_dir=tmp_path / "again")
    assert chosen(prepared(tmp_path / "run", method="custom", bf16=None)) == (1, 0, 4, 0.002, False)
    assert chosen(Run.prepare(**repeated)) == (1, 0, 4, 0.002, False)
    assert chosen(prepared(tmp_path / "fresh", method="custom", bf16=None)) == (2, 3, 4, 0.5, True)
    with pytest.raises(InputError, match=r"--new was 0\.0 and is now 3"):
        prepared(tmp_path / "run", method="custom", new=3)


@pytest.mark.parametrize("lists_what_was_given", [True, False])
def test_leaving_out_a_flag_that_began_the_run_makes_it_another_run(tmp_path, lists_what_was_given):
    resolved = prepared(tmp_path, fia="race", max_steps=None, num_train_epochs=2).resolved
    if not lists_what_was_given:
        del resolved["record"]["given"]
    write_recipe(tmp_path, resolved)
    assert yaml.safe_load((tmp_path / "recipe.yaml").read_text())["fia"] == ["race"]
    with pytest.raises(InputError, match="--fia was race and is now not set"):
        prepared(tmp_path, max_steps=None, num_train_epochs=2)
    with pytest.raises(InputError, match="--max-steps was 7 and is now 14"):
        prepared(tmp_path, fia="race", max_steps=None, num_train_epochs=4)
    with pytest.raises(InputError, match="--method was erm and is now irm"):
        prepared(tmp_path, method="irm", fia="race")
