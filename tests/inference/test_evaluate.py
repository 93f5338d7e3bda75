"""`fairdomain evaluate`: the audit itself, the choice of cases, and what is refused."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fairdomain_hf import InputError, audit, plan
from fairdomain_hf.cli import main
from fairdomain_hf.inference.answers import Chances
from fairdomain_hf.inference.class_map import ClassMap
from fairdomain_hf.inference.evaluation.command import evaluate_model
from fairdomain_hf.inference.prediction.command import predict
from fairdomain_hf.inference.scorer import Batching
from fairdomain_hf.models import CLASSIFICATION, present
from fairdomain_hf.models.hashing import weights_hash
from fairdomain_hf.tables.rows import read_table, write_table
from tests.trainers.tiny import DATA, trained

QUICK = {"protocols": "none", "resamples": 100}
MASKS = "0=background,1=rim,2=cup"
LABELS = ["normal", "glaucoma"]
EYE = ["background", "rim", "cup"]


def saved(frame, folder):
    write_table(frame, folder / "metadata.csv")
    return folder / "metadata.csv"


@pytest.mark.parametrize("model", ["daformer", "classifier"])
def test_evaluating_a_run_on_its_data_gives_the_runs_audit(model, tmp_path):
    run = trained(tmp_path / "run", model, fia="race", max_steps=2)
    run.write_audit()
    words = ["evaluate", tmp_path / "run", "--data", DATA, "--protocols", "none", "--output_dir", tmp_path / "again"]
    assert main(list(map(str, words))) == 0
    names = sorted(path.name for path in (tmp_path / "run/audit").iterdir())
    assert names == sorted(path.name for path in (tmp_path / "again").iterdir())
    for name in names:
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "run/audit" / name).read_bytes(), name


@pytest.mark.parametrize("cases, size, processes", [(7, 2, 2), (1, 4, 3), (16, 3, 4)])
def test_processes_share_the_batches_of_one_process(cases, size, processes):
    own = [Batching(size, rank, processes).own(cases) for rank in range(processes)]
    shared = [share[start : start + size] for share in own for start in range(0, len(share), size)]
    assert sorted(shared) == [list(range(start, min(start + size, cases))) for start in range(0, cases, size)]


def test_split_and_domains_choose_the_cases_and_unlabelled_ones_are_counted(saved_model, table, tmp_path):
    table = table.head(12).assign(split=["train"] * 4 + ["test"] * 8)
    table.loc[4:5, "mask_file_name"] = ""
    flags = QUICK | {"mask_values": MASKS, "domains": "SLO"}
    result = evaluate_model(saved_model("daformer"), saved(table, tmp_path), tmp_path / "out", **flags).audit
    wanted = table[(table["split"] == "test") & (table["domain"] == "slo")]
    assert len(result.cases) == (wanted["mask_file_name"] != "").sum() == 3
    assert "Of the cases, fewer than 5 have no mask and are not scored." in result.notes
    assert result.settings.attributes == ["gender", "race"]
    flags["split"] = "all"
    assert len(evaluate_model(saved_model("daformer"), tmp_path, tmp_path / "out", **flags).audit.cases) == 5


def test_unseen_groups_are_counted_and_a_column_of_nothing_else_is_refused(saved_model, table, tmp_path):
    table, model = table.head(6).assign(split="test"), saved_model("classifier")
    data = saved(table.assign(race=["Pacific", "pacific", "White", "", "black", "asian"], label=LABELS * 3), tmp_path)
    notes = evaluate_model(model, data, tmp_path / "out", **QUICK).audit.notes
    assert "For fewer than 5 images, the model does not know their race, and got it as unknown." in notes

    data = saved(table.assign(race=list("121212"), label=LABELS * 3), tmp_path)
    with pytest.raises(InputError, match="has race as 1, 2, but the model knows only asian, black, white"):
        evaluate_model(model, data, tmp_path / "out", **QUICK)
    withheld = evaluate_model(model, data, tmp_path / "out", withhold="race", **QUICK).audit
    assert "race" in withheld.cases

    data = saved(table.drop(columns="race").assign(label=LABELS * 3), tmp_path)
    absent = evaluate_model(model, data, tmp_path / "out", **QUICK).audit
    assert "The model reads race, and got it as unknown." in absent.notes
    assert absent.settings.attributes == ["gender"]
    assert list(absent.cases["score:glaucoma"]) == list(withheld.cases["score:glaucoma"])


def test_other_classes_need_a_label_map_and_are_then_scored_under_their_own_names(saved_model, table, tmp_path):
    data, model = saved(table.head(4).assign(split="test"), tmp_path), saved_model("daformer")
    usual = evaluate_model(model, data, tmp_path / "out", mask_values=MASKS, **QUICK).audit.cases
    flags = QUICK | {"mask_values": "0=background,1=background,2=Lesion"}
    with pytest.raises(InputError, match=r"no class 'Lesion'.*--label-map"):
        evaluate_model(model, data, tmp_path / "out", **flags)
    mapped = evaluate_model(model, data, tmp_path / "out", label_map={"lesion": "CUP"}, **flags).audit.cases
    assert usual["dice:cup"].max() > 0
    assert list(mapped["dice:lesion"]) == list(usual["dice:cup"])


def test_a_classifiers_score_follows_the_datas_positive_class(saved_model, table, tmp_path):
    table, model = table.head(4).assign(split="test"), saved_model("classifier")
    usual = evaluate_model(model, saved(table.assign(label=LABELS * 2), tmp_path), tmp_path / "out", **QUICK).audit
    data, flags = (
        saved(table.assign(label=["well", "ill"] * 2), tmp_path),
        QUICK | {"label_map": "ill=glaucoma,well=normal"},
    )
    with pytest.raises(InputError, match="unclear which is positive"):
        evaluate_model(model, data, tmp_path / "out", **flags)
    ill = evaluate_model(model, data, tmp_path / "out", positive_label="ill", **flags).audit
    well = evaluate_model(model, data, tmp_path / "out", positive_label="well", **flags).audit
    assert list(ill.cases["label"]) == list(well.cases["label"]) == ["well", "ill"] * 2
    assert list(ill.cases["score:ill"]) == list(usual.cases["score:glaucoma"])
    assert np.allclose(well.cases["score:well"], 1 - usual.cases["score:glaucoma"])


@pytest.mark.parametrize(
    "data, label_map, names, of_data, of_model",
    [
        (["background", "Cup", "Rim"], None, ["background", "Cup", "Rim"], [0, 1, 2], [0, 2, 1]),
        (["background", "disc"], "disc=rim + cup", ["background", "disc"], [0, 1], [0, 1, 1]),
        (["background", "a", "b"], "a=cup,b=cup", ["background", "a+b"], [0, 1, 1], [0, 0, 1]),
        (["background", "vessel", "cup"], "vessel=background", ["background", "cup"], [0, 0, 1], [0, 0, 1]),
    ],
)
def test_mask_classes_are_matched_joined_or_dropped(data, label_map, names, of_data, of_model):
    classes = ClassMap.between(data, EYE, True, label_map)
    assert (classes.names, list(classes.of_data), list(classes.of_model)) == (names, of_data, of_model)


def test_a_models_only_structure_is_that_of_unnamed_masks_but_not_of_named_ones():
    classes = ClassMap.between(["background", "class_1"], ["background", "lung"], True, None)
    assert list(classes.of_data) == list(classes.of_model) == [0, 1]
    with pytest.raises(InputError, match="no class 'lesion'"):
        ClassMap.between(["background", "lesion"], ["background", "lung"], True, None)


def test_joined_classes_add_their_probabilities():
    classes = ClassMap.between(["well", "ill"], ["mild", "none", "severe"], False, "ill=mild+severe,well=none")
    classes = classes.with_positive(1, None)
    assert classes.names == ["well", "ill"]
    assert np.allclose(Chances(np.array([0.2, 0.5, 0.3]), CLASSIFICATION).mapped(classes).values, [0.5, 0.5])
    assert ClassMap.between(["a", "c"], ["a", "b", "c"], False, None).names == ["a", "b", "c"]


@pytest.mark.parametrize(
    "data, label_map, message",
    [
        (["background", "cup"], None, "The classes differ"),
        (["background", "class_1", "class_2"], None, "--mask-values"),
        (["background", "a", "b"], "a=cup", "no class 'b'"),
        (["background", "a"], "cup=a", "DATA_CLASS=MODEL_CLASS"),
        (["background", "a", "b"], "a=cup,b=cup+rim", "two unlike classes"),
        (["background", "a"], "a=background", "two that differ"),
        (["background", "a"], "a=cup,background=rim", "leave background"),
    ],
)
def test_a_label_map_that_does_not_fit_is_refused(data, label_map, message):
    with pytest.raises(InputError, match=message):
        ClassMap.between(data, EYE, True, label_map)


@pytest.mark.parametrize(
    "flags, message",
    [
        ({"split": "dev"}, "--split is 'dev'"),
        ({"domains": "mri"}, "no such domain"),
        ({"source": "slo", "target": "slo"}, "both a source and a target"),
        ({"attributes": "height"}, "no attribute 'height'"),
        ({"protocols": "prompts"}, "reads text"),
        ({"protocols": "none,dafn"}, "It takes none"),
        ({"prompt_column": "text"}, "reads text"),
        ({"withhold": "age"}, "the model reads: gender, race"),
        ({"device": "abacus"}, "--device abacus"),
        ({"batchsize": 2}, "Did you mean --batch-size"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(flags, message, saved_model, tmp_path):
    with pytest.raises(InputError, match=message):
        evaluate_model(saved_model("classifier"), DATA, tmp_path / "out", **flags)
    assert not (tmp_path / "out").exists()


def test_bad_models_and_folders_are_refused(saved_model, tmp_path):
    model = saved_model("classifier")
    with pytest.raises(InputError, match="for publishing"):
        evaluate_model(model, DATA, model / "audit")
    with pytest.raises(InputError, match="Cannot load"):
        evaluate_model(tmp_path, DATA, tmp_path / "out")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "resnet"}))
    with pytest.raises(InputError, match="has no head for"):
        evaluate_model(tmp_path, DATA, tmp_path.parent / "out")
    write_table(pd.DataFrame({"a": [1], "b": [2]}), tmp_path / "cases.csv")
    with pytest.raises(InputError, match="was not written by fairdomain"):
        evaluate_model(model, DATA, tmp_path)
    assert list(read_table(tmp_path / "cases.csv")) == ["a", "b"]


def test_an_unlabelled_target_of_another_kind_gets_a_warning_in_the_run_evaluate_and_predict(table, tmp_path, capsys):
    """The model remembers 24 patients' images. The new site's are their negatives, and have no label."""
    own = table[table["domain"] == "slo"].assign(label=LABELS * 12, split="train").drop(columns="mask_file_name")
    test = table[table["domain"] == "slo"].assign(label=LABELS * 12, split="test")[["label", "split", "gender"]]
    parts = [own]
    for domain, change in (("slo", np.fliplr), ("new", np.invert)):
        names = [f"{domain}{row}.png" for row in range(24)]
        for name, file in zip(names, own["file_name"], strict=True):
            Image.fromarray(change(np.asarray(Image.open(file)))).save(tmp_path / name)
        parts.append(test.assign(file_name=names, patient_id=names, domain=domain))
    data = saved(pd.concat([*parts[:2], parts[2].assign(label="")]).fillna(""), tmp_path)
    run = trained(tmp_path / "run", "classifier", data=data, target="new", positive_label="glaucoma", max_steps=1)
    run.write_audit()
    again = evaluate_model(tmp_path / "run", data, tmp_path / "out", target="new", **QUICK).audit
    weights = weights_hash(present(tmp_path / "run")[0])
    for record in (run.audit.to_dict(), again.to_dict()):
        assert record["subject"] == {"model": "run", "data": tmp_path.name, "model_hash": weights}
        assert {domain["name"]: domain["labels"] for domain in record["domains"]} == {"slo": "all", "new": "none"}
        assert [each["domain"] for each in record["headline"]["warnings"] if each["kind"] == "unfamiliar"] == ["new"]
    for domain, warns in (("slo", False), ("new", True)):
        capsys.readouterr()
        predict(tmp_path / "run", sorted(tmp_path.glob(f"{domain}*.png")), tmp_path / domain)
        assert ("Warning: 24 of 24 images are unlike" in capsys.readouterr().out) == warns
    bare = saved(parts[2][["file_name"]], tmp_path)
    assert list(evaluate_model(tmp_path / "run", bare, tmp_path / "out", **QUICK).audit.cases["unfamiliar"]) == [1] * 24


def test_a_threshold_is_fitted_on_the_validation_split_which_is_not_audited(saved_model, table, tmp_path):
    rows = table[table["domain"] == "slo"].assign(label=LABELS * 12, split=["validation"] * 20 + ["test"] * 4)
    model, data = saved_model("classifier"), saved(rows, tmp_path)
    fitted = evaluate_model(model, data, tmp_path / "out", split="validation", **QUICK).audit.cases
    result = evaluate_model(model, data, tmp_path / "out", threshold="sensitivity=1", resamples=100)
    scores, threshold = fitted["score:glaucoma"], result.audit.to_dict()["settings"]["threshold"]
    lowest_positive = scores[1::2].min()
    assert (scores >= threshold).equals(scores >= lowest_positive) and lowest_positive - threshold < 0.011
    assert len(result.audit.cases) == 4
    assert set(result.audit.cases["patient_id"]).isdisjoint(fitted["patient_id"])
    with pytest.raises(InputError, match="fitted on a validation split"):
        evaluate_model(model, saved(rows.assign(split="test"), tmp_path), tmp_path / "out", threshold="sensitivity=1")


def test_a_labelled_worklist_is_evaluated_as_the_audit_reads_it(saved_model, table, tmp_path):
    model, flags = saved_model("classifier"), {"attributes": "gender", "resamples": 100}
    predict(model, saved(table[["file_name", "gender"]], tmp_path), tmp_path / "new")
    plan(tmp_path / "new/predictions.csv", labels=24).save(tmp_path / "new")
    write_table(read_table(worklist := tmp_path / "new/worklist.csv").assign(label=LABELS * 12), worklist)
    evaluated = evaluate_model(model, worklist, tmp_path / "out", protocols="none", **flags).audit
    records = [each.to_dict(withhold=False) for each in (evaluated, audit(worklist, **flags))]
    assert [(each["n"], each["n_labelled"]) for each in records[0]["domains"]] == [(48, 24)]
    assert records[0]["results"][0]["overall"] == pytest.approx(records[1]["results"][0]["overall"])
