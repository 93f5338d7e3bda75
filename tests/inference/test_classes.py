"""Which class is which, by every route. The expected scores are counted by hand from cases that are made to be."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from datasets import ClassLabel, Dataset
from PIL import Image
from torch import nn
from transformers import AutoConfig, SegformerImageProcessorPil, pipeline

from fairdomain_hf import InputError, adapt, audit, evaluate_model, load_dataset, plan, predict, train, wrap
from fairdomain_hf.data import describe
from fairdomain_hf.models import present
from fairdomain_hf.models.adapters import load_adapter
from tests.inference.stock import resnet, segformer

# Of 20 sick patients 15 look it, and of 20 healthy ones 2.
SICK, BRIGHT = np.arange(40) < 20, np.isin(np.arange(40), [*range(15), 20, 21])
RATES = {"sensitivity": 0.75, "specificity": 0.9}
QUICK = {"max_steps": 1, "use_cpu": True}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scores(result, *metrics):
    found = (result if hasattr(result, "cases") else result.audit).to_dict(withhold=False)["results"]
    if metrics == ("dice",):
        return {each["class_name"]: pytest.approx(each["overall"]) for each in found if each["metric"] == "dice"}
    return {each["metric"]: pytest.approx(each["overall"]) for each in found if each["metric"] in RATES}


def patients(healthy, sick):
    noise = np.random.default_rng(0).integers(0, 30, (40, 16, 16))
    for case in range(40):
        Image.fromarray((noise[case] + 200 * BRIGHT[case]).astype(np.uint8)).save(f"{case}.png")
    return pd.DataFrame({"file_name": [f"{case}.png" for case in range(40)], "label": np.where(SICK, sick, healthy)})


def classifier(names, sick, **options):
    """It calls the bright images sick."""
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    nn.init.zeros_(network[2].weight), nn.init.zeros_(network[2].bias)
    network[2].weight.data[names.index(sick), 0], network[2].bias.data[names.index(sick)] = 8, -4
    return wrap(network, "classification", names, 16, **options)


def evaluated(model, data, **flags):
    return evaluate_model(model, data, "evaluated", split="all", resamples=100, **flags)


@pytest.mark.parametrize("step", [1, -1], ids=["sick last", "sick first"])
@pytest.mark.parametrize("names", [["benign", "malignant"], ["No Tumor", "Tumor"], ["NORMAL", "PNEUMONIA"]], ids=str)
def test_names_say_which_class_is_positive(names, step):
    model, table = classifier(names[::step], names[1]), patients(*names)
    assert [name for name in predict(model, table, "new").table if "score" in name] == [f"score:{names[1]}"]
    assert scores(audit("new/predictions.csv", resamples=100)) == RATES
    table.to_csv("cases.csv", index=False)
    assert scores(evaluated(model, "cases.csv")) == RATES
    numbers = [names[::step].index(label) for label in table["label"]]
    rows = Dataset.from_dict({"image": [Image.open(name) for name in table["file_name"]], "label": numbers})
    assert scores(evaluated(model, rows)) == RATES


@pytest.mark.parametrize("names", [["melanoma", "nevus"], ["nevus", "melanoma"]], ids=str)
def test_names_that_say_nothing_stop_each_command_until_its_flag_is_given(names):
    model, table = classifier(names, "melanoma"), patients("nevus", "melanoma")
    predict(model, table, "new")
    images = [Image.open(name) for name in table["file_name"]]
    rows = Dataset.from_dict({"image": images, "label": table["label"]}).cast_column("label", ClassLabel(names=names))
    for command in (
        lambda **flags: audit("new/predictions.csv", resamples=100, **flags),
        lambda **flags: evaluated(model, rows, **flags),
    ):
        with pytest.raises(InputError, match="--positive-label"):
            command()
        assert scores(command(positive_label="melanoma")) == RATES
    with pytest.raises(InputError, match="--positive-label"):
        plan("new/predictions.csv", labels=20)
    predict(model, table, "told", positive_label="Melanoma")
    assert scores(audit("told/predictions.csv", resamples=100)) == RATES
    assert scores(evaluated(classifier(names, "melanoma", positive_label="melanoma"), rows)) == RATES
    with pytest.raises(InputError, match="one of two classes"):
        predict(model, table, "wrong", positive_label="mole")


def test_a_stated_positive_class_outranks_the_names_and_the_table_carries_it():
    model, table = classifier(["abnormal", "normal"], "abnormal"), patients("normal", "abnormal")
    predict(model, table, "new", positive_label="normal")
    swapped = {"sensitivity": 0.9, "specificity": 0.75}
    assert scores(audit("new/predictions.csv", resamples=100)) == swapped
    assert scores(audit("new/predictions.csv", positive_label="abnormal", resamples=100)) == RATES
    bare = pd.read_csv("new/predictions.csv").drop(columns="positive_label")
    assert scores(audit(bare, resamples=100)) == RATES
    with pytest.raises(InputError, match="--positive-label normal"):
        audit(bare.assign(**{"score:normal": 5 * bare["score:normal"]}))


def test_numbered_classes_are_the_labels_numbers_only_if_those_count_from_0():
    model = classifier(["LABEL_0", "LABEL_1"], "LABEL_1")
    predict(model, patients(0, 1), "new")
    assert scores(audit("new/predictions.csv", resamples=100)) == RATES
    predict(model, patients(1, 2), "shifted")
    with pytest.raises(InputError, match="1, 2"):
        audit("shifted/predictions.csv")


@pytest.mark.parametrize(
    ("id2label", "column"),
    [({0: "LABEL_0"}, "score:LABEL_1"), ({0: "tumor"}, "score:tumor"), ({1: "sick", 2: "healthy"}, "score:sick")],
)
def test_a_lone_logit_and_names_that_count_from_1(id2label, column):
    network, processor = resnet(id2label.values())
    network.config.id2label = id2label
    logits = network(**processor(Image.open(patients(0, 1)["file_name"][0]).convert("RGB"), return_tensors="pt")).logits
    expected = logits.sigmoid() if len(id2label) == 1 else logits.softmax(1)
    found = predict(network, "0.png", "new", processor=processor).table
    assert found[column][0] == pytest.approx(expected[0, 0].item(), abs=1e-5)


def test_training_keeps_a_stock_models_order_and_records_its_positive_class():
    for part in resnet(["melanoma", "nevus"]):
        part.save_pretrained("model")
    patients("nevus", "melanoma").assign(split=["train", "test"] * 20).to_csv("cases.csv", index=False)
    train(data="cases.csv", model="model", positive_label="melanoma", learning_rate=1e-9, output_dir="run", **QUICK)
    assert AutoConfig.from_pretrained("run/model").id2label == {0: "melanoma", 1: "nevus"}
    before, after = (present(folder)[0].network.classifier[1].weight for folder in ("model", "run"))
    assert torch.allclose(before, after, atol=1e-5)
    table = predict("run", "cases.csv", "new", split="test").table
    assert "score:nevus" not in table
    assert pd.read_csv("run/audit/cases.csv")["score:melanoma"].tolist() == pytest.approx(
        table["score:melanoma"].tolist()
    )


def test_findings_of_which_no_case_has_two_are_audited_evaluated_and_learned():
    table = patients("No Finding", "Edema")
    table.loc[[22, 23, 24], "label"] = "Mass"
    table.assign(split="train").to_csv("cases.csv", index=False)
    model = wrap(classifier(["Edema", "Mass"], "Edema").network, "multi-label", ["Edema", "Mass"], 16)
    others = predict(model, table, "new").table[["label", "score:Edema", "score:Mass"]]
    for result in (audit(others, resamples=100), evaluated(model, "cases.csv").audit):
        found = [each for each in result.to_dict(withhold=False)["results"] if each["class_name"] == "edema"]
        assert {each["metric"]: each["overall"] for each in found if each["metric"] in RATES} == pytest.approx(RATES)
    assert adapt(model, "cases.csv", "adapted", **QUICK).record["n_labelled_patients"] == 40


def organs(*values):
    """Twelve slices of three grey levels, whose masks hold `values` for the background, the liver and the spleen."""
    for case in range(12):
        parts = np.zeros((32, 32), np.uint8)
        parts[2 + case : 14 + case, 3:14], parts[4:20, 18:29] = 1, 2
        Image.fromarray(100 * parts).save(f"{case}.png")
        Image.fromarray(np.array(values, np.uint8)[parts]).save(f"{case}-mask.png")
    rows = [{"file_name": f"{case}.png", "mask_file_name": f"{case}-mask.png"} for case in range(12)]
    pd.DataFrame(rows).assign(split="train").to_csv("cases.csv", index=False)
    return "cases.csv"


def segmenter(names, levels):
    """Each class draws the pixels that are nearest to its grey level, in hundreds."""
    network, greys = nn.Conv2d(1, len(names), 1), torch.tensor(levels) * 100 / 255
    network.weight.data, network.bias.data = 100 * greys.reshape(-1, 1, 1, 1), -50 * greys**2
    return wrap(network, "segmentation", names, 32)


@pytest.mark.parametrize("background", ["background", "Unlabeled", "void", "__background__"])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_the_background_is_found_by_its_name_wherever_it_stands(background, place):
    names, levels = ["liver", "spleen"], [1, 2]
    names.insert(place, background), levels.insert(place, 0)
    model = segmenter(names, levels)
    table = predict(model, organs(0, 1, 2), "new").table
    assert [name for name in table if name.startswith("size:")] == ["size:liver", "size:spleen"]
    assert scores(audit("new/predictions.csv", resamples=100), "dice") == {"liver": 1, "spleen": 1}
    model.save_pretrained("saved")
    loaded, _ = present("saved", module=model.network)
    result = evaluated(loaded, organs(9, 2, 0), mask_values="9=background,0=spleen,2=liver")
    assert scores(result, "dice") == {"liver": 1, "spleen": 1}


def test_a_wrapped_model_that_was_stored_with_its_background_last_draws_what_it_did(tmp_path):
    model = segmenter(["liver", "spleen", "background"], [1, 2, 0])
    model.save_pretrained("saved")
    config = json.loads((file := tmp_path / "saved/config.json").read_text())
    del config["logit_order"], config["positive_label"]
    file.write_text(json.dumps(config | {"id2label": {0: "liver", 1: "spleen", 2: "background"}}))
    predict(present("saved", module=model.network)[0], organs(0, 1, 2), "new")
    assert scores(audit("new/predictions.csv", resamples=100), "dice") == {"liver": 1, "spleen": 1}


def test_numbers_pair_the_classes_only_where_they_leave_no_doubt():
    numbered = segmenter(["LABEL_0", "LABEL_1", "LABEL_2"], [0, 1, 2])
    predict(numbered, organs(0, 1, 2), "new")
    assert scores(audit("new/predictions.csv", resamples=100), "dice") == {"class_1": 1, "class_2": 1}
    predict(segmenter(["background", "spleen", "liver"], [0, 2, 1]), "cases.csv", "crossed")
    with pytest.raises(InputError, match=r"paired by number.*--mask-values"):
        audit("crossed/predictions.csv")
    result = audit("crossed/predictions.csv", mask_values="1=liver,2=spleen", resamples=100)
    assert scores(result, "dice") == {"liver": 1, "spleen": 1}

    inverted, coding = segmenter(["LABEL_0", "LABEL_1"], [1, 0]), "1=background,0=organ"
    predict(inverted, organs(1, 0, 0), "inverted")
    with pytest.raises(InputError, match="--prediction-values"):
        audit("inverted/predictions.csv", mask_values=coding)
    with pytest.raises(InputError, match="--label-map"):
        evaluated(inverted, "cases.csv", mask_values=coding)
    assert scores(evaluated(inverted, "cases.csv", mask_values=coding, label_map="organ=LABEL_0"), "dice") == {
        "organ": 1
    }


def test_a_first_class_that_no_name_makes_the_background_is_not_lost():
    table = predict(segmenter(["liver", "spleen"], [1, 2]), organs(0, 1, 2), "new").table
    assert table["size:liver"][0] == 1 - 176 / 1024
    result = audit("new/predictions.csv", mask_values="1=liver,2=spleen", resamples=100)
    assert scores(result, "dice") == {"liver": 2 * 132 / (132 + 1024 - 176), "spleen": 1}


@pytest.mark.parametrize(
    ("names", "classes"), [(["liver", "spleen"], ["liver", "spleen"]), (["LABEL_0", "LABEL_1"], ["class_1", "class_2"])]
)
def test_a_segmenter_under_do_reduce_labels_has_no_background(names, classes):
    network, _ = segformer(names)
    processor = SegformerImageProcessorPil(size={"height": 32, "width": 32}, do_reduce_labels=True)
    network.save_pretrained("model"), processor.save_pretrained("model")
    predict("model", organs(0, 1, 2), "new")
    images = [Image.open(f"{case}.png").convert("RGB") for case in range(12)]
    drawn = processor.post_process_semantic_segmentation(
        network(**processor(images, return_tensors="pt")), [(32, 32)] * 12
    )
    drawn, masks = np.stack(drawn) + 1, np.stack([Image.open(f"{case}-mask.png") for case in range(12)])
    expected = {
        name: np.mean(
            2
            * ((drawn == value) & (masks == value)).sum((1, 2))
            / (1 * (drawn == value) + (masks == value)).sum((1, 2))
        )
        for value, name in enumerate(classes, 1)
    }
    coding = {"mask_values": f"1={classes[0]},2={classes[1]}"}
    assert scores(audit("new/predictions.csv", resamples=100), "dice") == expected
    assert scores(evaluated("model", "cases.csv", **coding), "dice") == expected

    adapt("model", "cases.csv", "adapted", labels=4, unchecked=True, **coding, **QUICK)
    assert list(AutoConfig.from_pretrained("adapted/model").id2label.values()) == [*classes, "background"]
    assert present("adapted")[0].config.class_names == ["background", *classes]


def test_training_keeps_a_stock_segmenters_background_last():
    for part in segformer(["spleen", "liver", "unlabeled"]):
        part.save_pretrained("model")
    table = pd.read_csv(organs(0, 1, 2)).assign(split=["train", "test"] * 6)
    table.to_csv("cases.csv", index=False)
    coding = {"mask_values": "1=liver,2=spleen"}
    run = train(data="cases.csv", model="model", learning_rate=1e-9, output_dir="run", **coding, **QUICK)
    assert list(AutoConfig.from_pretrained("run/model").id2label.values()) == ["spleen", "liver", "unlabeled"]
    pixels, (loaded, _) = torch.rand(1, 3, 48, 64), present("run")
    own = loaded.network(pixels).logits
    assert torch.allclose(run.trainer.network.eval()(pixels, full_size=False).logits, own[:, [2, 1, 0]], atol=1e-4)
    assert torch.equal(loaded(pixels, full_size=False).logits, own[:, [2, 0, 1]])


def test_an_adapter_and_a_model_with_fia_keep_the_background_last_inside_and_first_outside():
    for part in segformer(["spleen", "liver", "background"]):
        part.save_pretrained("model")
    pd.read_csv(organs(0, 1, 2)).assign(split=["train", "test"] * 6).to_csv("cases.csv", index=False)
    run = train(data="cases.csv", model="model", lora=True, mask_values="1=liver,2=spleen", output_dir="run", **QUICK)
    pixels, loaded = torch.rand(1, 3, 48, 64), load_adapter("run/adapter", model="model")
    assert list(loaded.network.config.id2label.values()) == ["spleen", "liver", "background"]
    assert torch.allclose(loaded(pixels).logits, run.trainer.network.eval()(pixels).logits, atol=1e-3)

    model, processor = present("model")
    model.with_fia({"sex": ["female", "male"]}).save_pretrained("fia")
    extended, processor = present("fia", processor)
    segments = pipeline("image-segmentation", model=extended, image_processor=processor)(Image.open("0.png"))
    table = predict("model", "0.png", "new").table
    drawn = {each["label"]: np.mean(np.array(each["mask"]) > 0) for each in segments}
    for name in ("liver", "spleen"):
        assert drawn.get(name, 0) == pytest.approx(table[f"size:{name}"][0], abs=0.01)


def slicer_cases(references, predictions):
    """Each case numbers its segments as its entry does. A mask without names is given as a tuple of its numbers."""
    nrrd, rows = pytest.importorskip("nrrd"), []
    parts = np.zeros((12, 12, 6), np.uint8)
    parts[1:5, 2:9, 1:5], parts[7:11, 3:8, 1:4] = 1, 2

    def saved(name, segments, has_spleen):
        header = {"space": "left-posterior-superior", "space directions": np.diag([1.0, 1, 2])}
        values = segments if isinstance(segments, tuple) else (*segments.values(), 0)[:2]
        for index, (segment, value) in enumerate({} if isinstance(segments, tuple) else segments.items()):
            header |= {f"Segment{index}_Name": segment, f"Segment{index}_LabelValue": str(value)}
        nrrd.write(name, np.array([0, values[0], values[1] * has_spleen], np.uint8)[parts], header)
        return name

    for case, (reference, prediction) in enumerate(zip(references, predictions, strict=True)):
        files = {"file_name": (40 + case, 90), "mask_file_name": reference, "prediction_file_name": prediction}
        rows.append({kind: saved(f"{case}-{kind}.seg.nrrd", each, len(reference) > 1) for kind, each in files.items()})
    pd.DataFrame(rows).assign(split="train").to_csv("cases.csv", index=False)
    return parts.T


USUAL, CROSSED, REDRAWN = {"liver": 1, "spleen": 2}, {"Liver": 2, "Spleen": 1}, {"liver": 1, "spleen": 7}


@pytest.mark.parametrize(
    ("references", "predictions", "flags"),
    [
        ([USUAL, REDRAWN, {"liver": 1}], [(1, 2)] * 3, {}),
        ([USUAL, CROSSED, {"liver": 3}], [CROSSED, REDRAWN, USUAL], {}),
        ([USUAL, CROSSED, {"liver": 2}], [(1, 2)] * 3, {"mask_values": "1=liver,2=spleen"}),
        ([USUAL, CROSSED, USUAL], [(5, 4)] * 3, {"prediction_values": "4=spleen,5=liver"}),
        ([(1, 2)] * 3, [USUAL, CROSSED, REDRAWN], {"mask_values": "1=liver,2=spleen"}),
    ],
)
def test_slicers_segments_are_matched_by_name(references, predictions, flags):
    slicer_cases(references, predictions)
    assert scores(audit("cases.csv", resamples=100, **flags), "dice") == {"liver": 1, "spleen": 1}


def test_slicers_segments_are_loaded_by_name_and_their_bare_numbers_are_not_guessed():
    parts = slicer_cases([USUAL, CROSSED, REDRAWN, USUAL], [(1, 2)] * 4)
    data = load_dataset("cases.csv")
    assert describe(data).mask_classes == ["background", "liver", "spleen"]
    sizes = np.array([np.bincount(np.ravel(mask), minlength=3) for mask in data["train"]["mask"]])
    assert (sizes.reshape(4, -1, 3).sum(1) == np.bincount(parts.ravel())).all()
    with pytest.raises(InputError, match=r"liver in some masks and spleen in others.*--prediction-values"):
        audit("cases.csv")
    with pytest.raises(InputError, match="the segment 'spleen'"):
        audit("cases.csv", mask_values="1=liver,2=background,7=background")
