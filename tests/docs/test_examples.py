"""The manual's code runs, and does what its page says."""

import json
import re
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fairdomain_hf
from fairdomain_hf.images import read_mask
from fairdomain_hf.prompts import similarity
from fairdomain_hf.trainers import METHODS
from fairdomain_hf.trainers.grid.definition import read_grid
from tests.docs.runner import PAGES, ROOT, SMALLER, blocks, commands, follow, run, text_of

ENGINEER, AUDITOR, BUILDER, RESEARCHER = (
    f"docs/guides/{name}.md" for name in ("engineer", "auditor", "builder", "researcher")
)
AUDIT, EVALUATE, EXPORT, PREDICT, PROMPTS = (
    f"docs/reference/{name}.md" for name in ("audit", "evaluate", "export", "predict", "prompts")
)
ACCEPTING = "docs/guides/accepting.md"
WITH_A_TEST_OF_THEIR_OWN = {
    ACCEPTING,
    ENGINEER,
    AUDITOR,
    BUILDER,
    RESEARCHER,
    AUDIT,
    EVALUATE,
    EXPORT,
    PREDICT,
    PROMPTS,
}
OTHERS = [page for page in PAGES if blocks(page, "python", "bash") and page not in WITH_A_TEST_OF_THEIR_OWN]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with patch.dict(METHODS):  # some pages register a method
        yield


def named_but_missing(page, *folders):
    named = re.findall(rf"`((?:{'|'.join(folders)})/[\w./-]*)`", text_of(page))
    assert named
    return [path for path in named if not Path(path).exists()]


@pytest.mark.parametrize("page", OTHERS)
def test_a_page_can_be_followed(page):
    follow(page)
    if Path(page).stem in METHODS and commands(page, "bash"):
        (recipe,) = Path("runs").glob("*/recipe.yaml")
        assert f"method: {Path(page).stem}\n" in recipe.read_text()


def test_the_engineers_guide_works_and_the_demo_follows_it():
    for script in ("hospital.py", "screening.py"):
        shutil.copy(ROOT / "examples/demo" / script, ".")
    follow(ENGINEER)
    assert named_but_missing(ENGINEER, "their-classifier", "old-screens", "new-screens", "decided") == []
    sick = pd.read_csv("diagnoses.csv")["label"] == "lesion"
    before, after = (
        pd.read_csv(f"{name}/predictions.csv")["prediction"] == "lesion" for name in ("screened", "decided")
    )
    assert before[sick].mean() < 0.5 and after[sick].mean() > 0.85 and after[~sick].mean() < 0.4
    assert named_but_missing(ENGINEER, "their-model", "new-scans", "new", "audit", "mended", "onnx") == []
    demo = re.findall(r"\$\(FAIRDOMAIN\) (.*)", re.sub(r'--note ".*" ', "", (ROOT / "Makefile").read_text()))
    assert len(demo) == 4
    assert all(["fairdomain", *line.split()] in commands(ENGINEER, "bash") for line in demo)


def test_the_auditors_guide_finds_what_it_planted():
    printed = follow(AUDITOR).printed
    assert printed
    for text in printed:
        assert text.startswith("Degraded")
        assert "for age “60+” than for “under 60”" in " ".join(text.split())


def test_the_audit_page():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"patient_id": range(120), "label": [0, 0, 1, 1] * 30, "age": range(120)})
    frame = frame.assign(score=rng.random(120), sex=["f", "m"] * 60, race=["a", "b", "c"] * 40, grade=3.0, quality=0.5)
    for name in ("predictions.csv", "cases.csv"):
        frame.to_csv(name, index=False)
    for name in ("erm", "robust"):
        run(["fairdomain", "audit", "predictions.csv", "--attributes", "race", "--output-dir", f"runs/{name}/audit"])
    assert follow(AUDIT).printed


def test_the_builders_guide_and_the_pages_that_use_its_model():
    follow(BUILDER)
    assert named_but_missing(BUILDER, "cohort", "runs", "predicted") == []
    Path("predicted").rename("earlier")
    follow(EVALUATE)
    follow(PREDICT)
    assert "dice:disc" in Path("discs/cases.csv").read_text()


def test_the_export_pages_program_gets_predicts_masks():
    pytest.importorskip("onnxruntime")
    data = "simulated:patients=40,size=64"
    fairdomain_hf.train(data=data, fia="race,gender", pool_rare_groups=False, max_steps=2, output_dir="runs/eyes")
    segment = follow(EXPORT).variables["segment"]
    fairdomain_hf.load_dataset(data)["test"][0]["image"].resize((90, 50), Image.Resampling.BILINEAR).save("scan.png")
    fairdomain_hf.predict("runs/eyes", "scan.png", "out", patient="race=white,gender=male")
    mask = segment("onnx/model.onnx", "scan.png", {"race": "white", "gender": "male"})
    assert len(np.unique(mask)) > 1
    assert np.array_equal(mask, read_mask("out/masks/scan.png"))


def test_the_prompts_page(monkeypatch):
    class AllAlike:
        def encode(self, texts, **options):
            return np.tile([1.0, 0.0], (len(texts), 1))

    monkeypatch.setattr(similarity, "load_encoder", lambda *_: AllAlike())
    assert "20 of 20 prompts (100%) have 3 reviewed counterfactuals" in follow(PROMPTS).printed[-1]


def test_the_researchers_guide_trains_each_row_once():
    follow(RESEARCHER)
    assert len(list(Path("runs/cells").iterdir())) == 3
    assert "on the validation split" not in Path("runs/mine/tables.md").read_text()
    changes = pd.read_csv("runs/mine/changes.csv", encoding="utf-8-sig")
    assert list(zip(changes["row"], changes["baseline"], strict=True)) == [
        ("Confident", "ERM"),
        ("Confident-FIA", "ERM"),
        ("Confident-FIA", "Confident"),
    ]
    mine, papers = (read_grid(name, given={"data": "x"})[0].rows for name in ("more.yaml", "fairdomain-table-2"))
    assert mine[0].training in [row.training for row in papers]


def test_a_folder_of_dicom_files_leads_to_a_page_to_sign_and_to_an_alarm():
    for script in ("screening.py", "pacs.py"):
        shutil.copy(ROOT / "examples/demo" / script, ".")
    with patch.dict(SMALLER, {"fairdomain plan": ""}):
        follow(ACCEPTING)
    assert named_but_missing(ACCEPTING, "pacs", "acceptance", "watch") == []
    page, accepted = Path("acceptance/acceptance.html").read_text("utf-8"), pd.read_csv("accepted/predictions.csv")
    assert accepted["model_hash"][0] in page and "2026-01 to 2026-02" in page and ">met<" in page
    alarms = json.loads(Path("watch/monitor.json").read_text())["alarms"]
    assert "2026-03-16" <= min(each["raised"] for each in alarms) <= "2026-03-25"
