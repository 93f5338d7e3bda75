"""What the model card says, and what it must not."""

import pandas as pd
import pytest
from huggingface_hub import ModelCard
from PIL import Image
from torch import nn
from transformers import ResNetConfig, ResNetForImageClassification

from fairdomain_hf import InputError, audit, train
from fairdomain_hf.models import Classifier, present, wrap
from fairdomain_hf.models.hub.card import Training, model_card
from fairdomain_hf.models.hub.card_results import Results, add_results, read_card
from tests.trainers.tiny import RESNET, options

MARKUP = "<img src=x>|[a](b)"


@pytest.fixture(scope="module")
def model():
    groups = {"fia_groups": {"sex": ["female", MARKUP]}, "dafn_groups": {"age": ["old", "young"]}}
    return Classifier.from_backbone(backbone_config=RESNET, image_size=224, **groups)


@pytest.fixture
def card(model, tmp_path):
    """Group a has 24 patients with a mean Dice of 0.8, the next 12 with 0.5, and the last 4 with 0.15."""
    cases = pd.DataFrame(
        {"dice": [0.7, 0.9] * 12 + [0.4, 0.6] * 6 + [0.1, 0.2] * 2, "site": ["a"] * 24 + [MARKUP] * 12 + ["rare"] * 4}
    )
    report = audit(cases, ["site"], values="dice", notes="Read from /home/scans.csv", resamples=200).to_dict()
    model.save_pretrained(tmp_path)
    card = model_card(
        model, Training("erm", False, "cc-by-nc-nd-4.0", "fcl", "race,sex", n_images=1200, n_patients=700)
    )
    add_results(card, Results(report, "test", "segmentation", simulated=False, has_patient_ids=False), tmp_path)
    return ModelCard(str(card))


def test_it_describes_the_model_and_its_training(card):
    for words in (
        "For research use only",
        "(FIA): sex (female, ",
        "(DAFN): age (old, young)",
        "It reads no text",
        "objective: fcl, over race, sex",
        "training data: cc-by-nc-nd-4.0",
        "Each image counts as a patient",
        "Training set: 1,200 labelled images of 700 patients",
        "resized to 224 x 224 px",
        "Audit it on your own patients first",
    ):
        assert words in card.text
    assert "simulated" not in str(card).lower()
    assert card.data.license is None  # the data's licence is not the model's


def test_it_has_each_groups_score_and_interval(card):
    scores = {result.metric_name: result for result in card.data.eval_results}
    overall, pooled = (24 * 0.8 + 12 * 0.5 + 4 * 0.15) / 40, (24 * 0.8 + 4 * 0.15) / 28
    assert {name: result.metric_value for name, result in scores.items()} == pytest.approx(
        {
            "Dice": overall,
            "Equity-scaled Dice by site": overall / (1 + (pooled - overall) + (overall - 0.5)),
            "Dice, site: a + others": pooled,  # alone, it would give the last four patients back
            f"Dice, site: {MARKUP}": 0.5,
        },
        abs=1e-4,
    )
    interval = scores[f"Dice, site: {MARKUP}"].metric_args
    assert 0.3 < interval["low_95"] < 0.5 < interval["high_95"] < 0.7
    assert "| a (28) | 0.707 \\[." in card.text


def test_its_results_open_with_a_missed_requirement_and_refuse_figures_that_are_not_withheld(model, tmp_path):
    found = audit(pd.DataFrame({"dice": [0.4, 0.6] * 20}), require={"dice": 0.8}, resamples=100)
    model.save_pretrained(tmp_path)
    card = model_card(model)
    add_results(card, Results(found.to_dict(), "test", "multi-label", False, True), tmp_path)
    assert "## Results on the test split\n\nDegraded: the model misses a required score." in card.text
    assert card.data.eval_results[0].task_type == "image-classification"
    with pytest.raises(ValueError, match="withheld"):
        add_results(card, Results(found.to_dict(withhold=False), "test", "segmentation", False, True), tmp_path)


@pytest.mark.parametrize("kind", ["stock", "wrapped"])
def test_the_code_on_the_card_of_anothers_model_runs(kind, tmp_path, monkeypatch):
    network = nn.Conv2d(3, 2, 1)
    if kind == "stock":
        stock = ResNetForImageClassification(ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1]))
        model, processor = present(stock, training=True, image_size=32)
    else:
        model, processor = present(wrap(network, "segmentation", ["background", "lesion"], image_size=32))
    monkeypatch.chdir(tmp_path)
    model.save_pretrained("ORG/NAME"), processor.save_pretrained("ORG/NAME")
    Image.new("L", (40, 40)).save("scan.png")
    text = model_card(model, processor=processor).text
    code, namespace = text.split("```python")[1].split("```")[0], {"network": network}
    exec(code, namespace)
    assert namespace["logits"].shape[:2] == (1, 2)
    assert ("fairdomain_hf" in code, "32 x 32 px" in text) == (kind == "wrapped", True)
    assert text.lstrip().startswith({"stock": "# ResNetForImageClassification", "wrapped": "# Conv2d"}[kind])


def test_it_names_no_small_group_or_file_and_users_words_stay_text(card):
    assert [word for word in ("rare", "0.150", "scans.csv") if word in str(card)] == []
    assert [word for word in ("<img", "[a](b)", "x>|") if word in card.text] == []


def test_a_run_says_which_split_it_scored_and_keeps_what_the_user_wrote(tmp_path):
    settings = options(tmp_path, "classifier", data="simulated:patients=100,size=64", max_steps=2)
    path = tmp_path / "model" / "README.md"
    train(**settings, audit_split="validation")
    card = ModelCard.load(path)
    assert {result.dataset_split for result in card.data.eval_results} == {"validation"}
    assert "These are not test scores" in card.text
    assert "on **simulated** images" in card.text

    edited = path.read_text().replace("library_name:", "license: mit\nlibrary_name:") + "\nMade in Tromsø.\n"
    path.write_text(
        edited.replace("---\n", "--- \n"), encoding="utf-8-sig", newline="\r\n"
    )  # as Windows editors save it
    run = train(**settings)
    card = ModelCard.load(path)
    assert {result.dataset_split for result in card.data.eval_results} == {"test"}
    assert card.data.eval_results[0].metric_value == round(run.audit.to_dict()["results"][0]["overall"], 4)
    assert "validation split" not in str(card)
    assert (card.data.license, "Made in Tromsø." in card.text) == ("mit", True)

    path.unlink()
    train(**settings)
    assert "Scores on the test split of simulated images" in path.read_text()


@pytest.mark.parametrize("content", [b"", b"---\ntags: [open\n---\n", b"---\nwords\n---\n", "Tromsø".encode("cp1252")])
def test_a_card_that_cannot_be_read_is_named(tmp_path, content):
    (tmp_path / "README.md").write_bytes(content)
    with pytest.raises(InputError, match=r"README\.md.*Mend it"):
        read_card(tmp_path / "README.md")
