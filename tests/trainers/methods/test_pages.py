"""The commands and settings tables on the pages of the methods and of TransUNet."""

import re
import shlex
from pathlib import Path

import pytest
from transformers import AutoConfig, AutoModel

from fairdomain_hf.settings import typed
from fairdomain_hf.trainers import Run, read_flags
from tests.trainers.tiny import DATA, RESNET, VIT, prepared

DOCS = Path(__file__).parents[3] / "docs"
NAMES = ["aadg", "cbst", "daformer-dg", "gin-ipa", "pixmatch", "robust"]


def local_stand_in(folder, config):
    AutoModel.from_config(AutoConfig.for_model(**config)).save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("page", ["models/transunet", *(f"methods/{name}" for name in NAMES)])
def test_commands_train_what_their_page_is_about(page, tmp_path):
    commands = re.findall(r"```bash\nfairdomain train (.*?)```", (DOCS / f"{page}.md").read_text("utf-8"), re.DOTALL)
    assert commands
    for command in commands:
        options = read_flags(shlex.split(command.replace("\\\n", "")))
        if "backbone" in options:
            options["backbone"] = local_stand_in(tmp_path / "vit", VIT)
            (key,) = options["model_config"]
            options["model_config"] = {key: local_stand_in(tmp_path / "cnn", RESNET)}
        small = {"data": DATA, "image_size": 32, "max_steps": 2, "output_dir": tmp_path / options["output_dir"]}
        run = Run.prepare(**options | small, use_cpu=True, save_strategy="no", disable_tqdm=True)
        run.fit()
        assert run.trainer.step == 2
        assert Path(page).name in (run.recipe.model, run.recipe.method)


# The defaults that a page gives as a formula, worked by hand for 600 steps of 6 images in three environments.
WORKED = {
    "environments": "styles",
    "group_step_size": 30 / 600,
    "rounds": 480 // 24,  # after the source-only fifth; six policies of 8 images each, at 2 images a step
    "controller_learning_rate": 0.00035 * 120 / 20,
}
RUNS = {"cdtrans": "cdtrans", "cgdm": "classifier", "fairvlm": "lvit"}


@pytest.mark.parametrize("name", sorted({*NAMES, *RUNS, "g2dm", "group-dro", "irm", "objectives"}))
def test_a_settings_table_gives_the_values_that_a_run_resolves(name, tmp_path):
    rows = re.findall(r"^\| (`--.*?) \| (.*?) \|", (DOCS / "methods" / f"{name}.md").read_text("utf-8"), re.MULTILINE)
    rows = [(flags, stated.strip("`")) for flags, stated in rows if flags not in ("`--objective`", "`--febs-form`")]
    own = {"objective": "fcl", "attributes": "gender"} if name == "objectives" else {"method": name}
    own |= {"srcp": False} if name == "fairvlm" else {}
    resolved = prepared(
        tmp_path, RUNS.get(name, "daformer"), **own, max_steps=600, per_device_train_batch_size=6
    ).resolved
    assert rows
    for flags, stated in rows:
        for setting in (flag.replace("-", "_") for flag in re.findall(r"`--(.*?)`", flags)):
            found = resolved.get(setting)
            expected = WORKED[setting] if " " in stated else typed(setting, type(found), stated or None)
            assert found == pytest.approx(expected), setting
