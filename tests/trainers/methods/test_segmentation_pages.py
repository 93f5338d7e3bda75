"""The commands and settings tables on the pages of the segmentation methods and of TransUNet."""

import json
import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest
from transformers import AutoConfig, AutoModel

from fairdomain_hf.settings import flag_of
from fairdomain_hf.trainers import METHODS, Run, read_flags
from tests.trainers.tiny import DATA, RESNET, VIT

DOCS = Path(__file__).parents[3] / "docs"
NAMES = ["aadg", "cbst", "daformer-dg", "gin-ipa", "pixmatch"]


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
            (key,) = json.loads(options["model_config"])
            options["model_config"] = {key: local_stand_in(tmp_path / "cnn", RESNET)}
        small = {"data": DATA, "image_size": 32, "max_steps": 2, "output_dir": tmp_path / options["output_dir"]}
        run = Run.prepare(**options | small, use_cpu=True, save_strategy="no", disable_tqdm=True)
        run.fit()
        assert run.trainer.step == 2
        assert Path(page).name in (run.recipe.model, run.recipe.method)


@pytest.mark.parametrize("name", NAMES)
def test_settings_tables_give_the_true_defaults(name):
    defaults = {flag_of(entry.name): entry.default for entry in fields(METHODS[name].settings_class)}
    rows = re.findall(r"^\| (`--.*?) \| (.*?) \|", (DOCS / "methods" / f"{name}.md").read_text("utf-8"), re.MULTILINE)
    assert rows
    for flags, stated in rows:
        for flag in re.findall(r"`(.*?)`", flags):
            assert defaults[flag] is None or defaults[flag] == json.loads(stated)
