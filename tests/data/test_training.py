import json

import pytest

from fairdomain_hf.cli import main
from tests.data import harvard_files as files


def write_fairdomain(folder):
    files.write_subjects(folder / "Segmentation/Dataset", files.fairdomain_segmentation)
    files.write_subjects(folder / "Classification/Dataset", files.fairdomain_classification)


@pytest.mark.parametrize(
    ("write", "model", "domains"),
    [
        (write_fairdomain, "daformer", {"en-face", "slo"}),
        (write_fairdomain, "classifier", {"en-face", "slo"}),
        (lambda folder: files.write_subjects(folder / "Dataset", files.fairseg), "daformer", {"all"}),
        (files.write_fairvlmed, "classifier", {"all"}),
    ],
    ids=["FairDomain segmentation", "FairDomain classification", "FairSeg", "FairVLMed"],
)
def test_a_model_trains_from_each_harvard_layout(tmp_path, write, model, domains):
    write(tmp_path / "release")
    run = tmp_path / "run"
    settings = ["--model", model, "--method", "erm", "--image-size", "32", "--max-steps", "2"]
    assert main(["train", "--data", str(tmp_path / "release"), *settings, "--output-dir", str(run)]) == 0
    classes = json.loads((run / "model/config.json").read_text())["id2label"].values()
    assert list(classes) == (["background", "rim", "cup"] if model == "daformer" else ["normal", "glaucoma"])
    assert {result["domain"] for result in json.loads((run / "audit/audit.json").read_text())["results"]} == domains
