"""The variants that `fairdomain evaluate` adds, checked against the model called by hand."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from transformers import AutoModel, AutoProcessor

from fairdomain_hf.images import read_mask
from fairdomain_hf.inference.evaluation.command import evaluate_model
from fairdomain_hf.inference.evaluation.protocol_summary import Outcome, summarise_protocols
from fairdomain_hf.inference.evaluation.protocols import shuffle_prompts, swap_attributes, variants_of
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.inference.scorer import AGREEMENT
from fairdomain_hf.inference.settings import EvaluationSettings
from fairdomain_hf.models import FairProcessor
from fairdomain_hf.prompts import SRCPSettings, counterfactuals
from fairdomain_hf.reports.evaluate.protocols import findings
from fairdomain_hf.scoring import read_audit
from fairdomain_hf.scoring.audit.command import audit
from fairdomain_hf.tables.rows import read_table, write_table
from tests.trainers.tiny import text_encoder

MASKS = "0=background,1=rim,2=cup"
LABELS = ["normal", "glaucoma"]


def srcp():
    return {"similarity_encoder": text_encoder(), "min_similarity": 0.0, "max_attempts": 8, "counterfactual_count": 2}


@pytest.fixture(scope="module")
def evaluated(saved_model, cohort, tmp_path_factory):
    """LViT on 24 patients. The prompts of five of one gender have no rewrite."""
    folder = tmp_path_factory.mktemp("protocols")
    rows = read_table(cohort / "metadata.csv").query("domain == 'slo'").reset_index(drop=True).assign(split="test")
    rows = rows.assign(
        **{name: [str(cohort / cell) for cell in rows[name]] for name in ("file_name", "mask_file_name")}
    )
    rows.loc[rows.index[rows["gender"] == rows["gender"].mode()[0]][:5], "text"] = "Cup."
    write_table(rows, folder / "metadata.csv")
    flags = {"mask_values": MASKS, "attributes": "gender", "resamples": 100, "batch_size": 5} | srcp()
    return rows, folder / "out", evaluate_model(saved_model("lvit"), folder, folder / "out", **flags)


def cups(model_folder, rows, text=None, attributes=True, use_dafn=True):
    model, processor = AutoModel.from_pretrained(model_folder), AutoProcessor.from_pretrained(model_folder)
    model.config.use_dafn = use_dafn
    patients = rows.to_dict("records") if attributes else None
    with torch.no_grad():
        inputs = processor(list(rows["file_name"]), patients, text=list(rows["text"]) if text is None else text)
        return model(**inputs).logits.argmax(1).numpy() == 2


def dice(one, other):
    total = one.sum((1, 2)) + other.sum((1, 2))
    return np.where(total, 2 * (one & other).sum((1, 2)) / total.clip(1), 1)


def cup_result(summary, name):
    (variant,) = (variant for variant in summary["variants"] if variant["name"] == name)
    return next(result for result in variant["results"] if result["class_name"] == "cup")


def test_every_variant_gets_an_audit_and_the_summary_names_no_patient(evaluated):
    rows, folder, result = evaluated
    names = ["dafn-off", "attributes-withheld", "attributes-swapped", "empty-prompts", "shuffled-prompts"]
    assert list(result.variants) == [*names, "reworded-1", "reworded-2"]
    for name in result.variants:
        assert read_audit(folder / "protocols" / name)["notes"][0].startswith(name)
    assert json.loads((folder / "protocols/summary.json").read_text()) == result.summary
    written = (folder / "protocols/summary.md").read_text() + json.dumps(result.summary)
    assert "worst-rewording" in written
    assert not any(cell in written for cell in [*rows["patient_id"], *set(rows["text"]) - {"Cup."}])
    assert "19 of 24 prompts are cut to their first 32 tokens." in result.audit.notes


@pytest.mark.parametrize(
    "name, change",
    [
        ("dafn-off", {"use_dafn": False}),
        ("attributes-withheld", {"attributes": False}),
        ("empty-prompts", {"text": ""}),
    ],
)
def test_a_variant_scores_what_the_model_then_predicts(name, change, evaluated, saved_model):
    rows, _, result = evaluated
    truth = np.stack([read_mask(path) == 2 for path in rows["mask_file_name"]])
    usual, varied = cups(saved_model("lvit"), rows), cups(saved_model("lvit"), rows, **change)
    assert dice(usual, varied).mean() < 0.99
    assert np.allclose(result.variants[name].cases["dice:cup"], dice(truth, varied), atol=2e-3)
    found = cup_result(result.summary, name)
    assert found["n"] == 24
    assert found["change"] == pytest.approx((dice(truth, varied) - dice(truth, usual)).mean(), abs=1e-4)
    assert found["agreement"] == pytest.approx(dice(usual, varied).mean(), abs=1e-3)
    assert found["interval"][0] < found["change"] < found["interval"][1]


def test_the_worst_rewording_is_each_images_own_and_leaves_out_those_without_a_rewrite(evaluated, saved_model):
    rows, _, result = evaluated
    assert EvaluationSettings().srcp_seed != SRCPSettings().srcp_seed
    rewrites = counterfactuals(list(rows["text"]), EvaluationSettings(**srcp()).rewriting())
    rows, rewrites = rows[[bool(found) for found in rewrites]], list(filter(None, rewrites))
    truth = np.stack([read_mask(path) == 2 for path in rows["mask_file_name"]])
    scores = [dice(truth, cups(saved_model("lvit"), rows, [found[end] for found in rewrites])) for end in (0, -1)]
    found = cup_result(result.summary, "worst-rewording")
    assert found["n"] == len(rows) < 24
    assert found["after"] == pytest.approx(np.minimum(*scores).mean(), abs=2e-5)
    assert found["after"] < min(each.mean() for each in scores)


def test_a_classifier_is_probed_too_and_an_earlier_evaluations_variants_do_not_linger(saved_model, table, tmp_path):
    write_table(
        table.head(12).assign(split="test", domain="one", label=LABELS * 6, agreement="good"), tmp_path / "metadata.csv"
    )
    model, folder = saved_model("classifier"), tmp_path / "out"
    result = evaluate_model(model, tmp_path, folder, resamples=100)
    assert list(result.variants) == ["dafn-off", "attributes-withheld", "attributes-swapped"]
    (found,) = result.summary["variants"][2]["results"]
    usual, swapped = (each.cases["score:glaucoma"] for each in (result.audit, result.variants["attributes-swapped"]))
    assert (usual != swapped).all()
    assert (found["metric"], found["interval"]) == ("auc", None)
    assert found["agreement"] == ((usual > 0.5) == (swapped > 0.5)).mean()
    (folder / "protocols/dafn-off/mine.txt").write_text("mine")
    evaluate_model(model, tmp_path, folder, resamples=100, protocols="none")
    assert [path.name for path in (folder / "protocols").rglob("*")] == ["dafn-off", "mine.txt"]


def test_another_prompt_column_stands_in_for_text(saved_model, table, tmp_path):
    rows = table.head(3).assign(split="test", other=["the left rim", "", "an eye"])
    flags = {"mask_values": MASKS, "protocols": "none", "resamples": 100}
    write_table(rows, tmp_path / "metadata.csv")
    result = evaluate_model(saved_model("lvit"), tmp_path, tmp_path / "out", prompt_column="Other", **flags).audit
    truth = np.stack([read_mask(path) == 2 for path in rows["mask_file_name"]])
    expected = cups(saved_model("lvit"), rows, ["the left rim", None, "an eye"])
    assert list(result.cases["dice:cup"]) == pytest.approx(dice(truth, expected))
    assert "1 of 3 images have no text, and got the model's prompt template." in result.notes


def test_withheld_and_swapped_attributes_reach_the_template(saved_model):
    predictor = Predictor.load(saved_model("lvit"))
    frame = pd.DataFrame({"age": ["41", "77"], "gender": ["female", ""], "race": "asian", "text": ""})
    usual = predictor.context(frame.to_dict("records"))
    (withheld, swapped), _ = variants_of(["attributes"], predictor, frame, usual, SRCPSettings(), 0)
    assert withheld.context.prompts == ["Segment the cup of this unknown year old."] * 2
    assert not withheld.context.attribute_ids.any()
    assert swapped.context.prompts == usual.prompts[::-1] != usual.prompts
    assert swapped.context.attribute_ids[:, 0].tolist() == [2, 0]
    assert set(swapped.context.attribute_ids[:, 1]) <= {2, 3}


def test_a_variant_that_changes_nothing_is_left_out_and_named(saved_model):
    predictor, frame = Predictor.load(saved_model("lvit")), pd.DataFrame({"text": ["Cup."] * 3})
    usual = predictor.context(frame.to_dict("records"))
    variants, notes = variants_of(["prompts", "attributes"], predictor, frame, usual, SRCPSettings(**srcp()), 0)
    assert [variant.name for variant in variants] == ["empty-prompts"]
    assert notes[-1].endswith("attributes-withheld, attributes-swapped, shuffled-prompts.")


@pytest.mark.parametrize("shuffled, warns", [("inconclusive", True), ("worse", False), (None, False)])
def test_robustness_is_doubted_when_another_images_prompt_does_as_well(shuffled, warns):
    verdicts = {"empty-prompts": "worse", "shuffled-prompts": shuffled}
    variants = [{"name": name, "results": [{"verdict": verdict, "gaps": []}]} for name, verdict in verdicts.items()]
    assert ["may ignore" in line for line in findings({"variants": variants})] == [True] * warns


def test_shuffling_gives_every_image_another_text():
    rng = np.random.default_rng(0)
    for seed in range(50):
        prompts = ["rim", *rng.choice(["cup", " Cup", "disc"], rng.integers(1, 12), p=[0.7, 0.2, 0.1])]
        shuffled = shuffle_prompts(prompts, seed)
        assert set(shuffled) <= set(prompts)
        assert all(one.strip().lower() != other.strip().lower() for one, other in zip(prompts, shuffled, strict=True))


def test_swapping_changes_every_known_group_within_an_intersection_too():
    groups = {"age*sex": ["60+ & f", "60+ & m", "under 60 & f", "under 60 & m"]}
    processor = FairProcessor(attribute_groups=groups)
    frame = pd.DataFrame({"age": ["30", "45", "n/a"], "sex": ["F", "M", "F"]})
    swapped = swap_attributes(frame, processor, 0)
    assert swapped.to_dict("list") == {"age": ["60+", "60+", "n/a"], "sex": ["M", "F", "M"]}


@pytest.mark.parametrize("changed, shown", [(30, True), (20, True), (29, False), (3, False)])
def test_no_mean_is_saved_that_differs_from_the_audits_by_a_few_patients(changed, shown):
    """Without the last patient, the usual mean beside the audit's own would give that patient's Dice."""
    rng = np.random.default_rng(0)
    cases = pd.DataFrame({"patient_id": range(30), "dice:cup": rng.random(30), "sex": ["f", "m"] * 15})
    usual, varied = (
        audit(each, "sex", resamples=100) for each in (cases, cases.assign(**{"dice:cup": rng.random(30)}))
    )
    outcome = Outcome("", varied, np.arange(30) < changed, pd.DataFrame({f"{AGREEMENT}:cup": np.ones(30)}))
    (found,) = summarise_protocols(usual, {"dafn-off": outcome}, [])["variants"][0]["results"]
    if shown:
        assert (found["n"], found["before"]) == (changed, pytest.approx(cases["dice:cup"][:changed].mean()))
    else:
        assert [found[key] for key in ("n", "before", "after", "change", "interval", "agreement")] == [None] * 6
        assert found["gaps"] == []
