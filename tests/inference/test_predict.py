"""`fairdomain predict`."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import Dataset
from PIL import Image
from transformers import AutoModel

from fairdomain_hf import InputError, audit
from fairdomain_hf.cli import main
from fairdomain_hf.colours import OUTLINE_COLOURS
from fairdomain_hf.images import read_mask
from fairdomain_hf.inference.evaluation.command import evaluate_model
from fairdomain_hf.inference.prediction import command
from fairdomain_hf.inference.prediction.command import predict
from fairdomain_hf.inference.prediction.saving import saved_names
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.models import MODELS
from fairdomain_hf.tables.rows import read_table, write_table
from tests.inference.stock import thresholding


@pytest.mark.parametrize("name", ["daformer", "classifier"])
def test_the_audit_reads_the_table_as_it_is_and_finds_what_evaluate_does(name, saved_model, cohort, tmp_path):
    folder = tmp_path / "deep" / "out"
    assert main(["predict", str(saved_model(name)), str(cohort), "--split", "test", "--output-dir", str(folder)]) == 0
    audited = audit(folder / "predictions.csv", "gender", resamples=100, target="slo").to_dict(withhold=False)
    flags = {"attributes": "gender", "resamples": 100, "protocols": "none"}
    evaluated = evaluate_model(saved_model(name), cohort, tmp_path / "audit", **flags).audit.to_dict(withhold=False)
    assert audited["results"] == evaluated["results"]
    assert all((folder / cell).is_file() for cell in read_table(folder / "predictions.csv")["file_name"])


def test_references_in_another_coding_are_matched_by_class_name(saved_model, table, tmp_path):
    rows, model = table.head(2), saved_model("daformer")
    write_table(rows, tmp_path / "plain.csv")
    for row, path in enumerate(rows["mask_file_name"]):
        Image.fromarray(np.array([1, 2, 0], np.uint8)[read_mask(path)]).save(tmp_path / f"{row}.png")
    write_table(rows.assign(mask_file_name=["0.png", "1.png"]), tmp_path / "coded.csv")
    for name in ("plain", "coded"):
        predict(model, tmp_path / f"{name}.csv", tmp_path / name)
    plain = audit(tmp_path / "plain/predictions.csv", resamples=100).cases
    coded = audit(tmp_path / "coded/predictions.csv", resamples=100, mask_values="1=background,2=rim,0=cup").cases
    assert plain[["dice:rim", "dice:cup"]].to_numpy().max() > 0
    assert plain[["dice:rim", "dice:cup"]].equals(coded[["dice:rim", "dice:cup"]])

    found, flags = read_table(tmp_path / "coded/predictions.csv"), {"resamples": 100, "folder": tmp_path / "coded"}
    numbered = found.assign(prediction_values="0=background,1=class_1,2=class_2")
    named = audit(numbered.assign(mask_file_name=list(rows["mask_file_name"])), mask_values="1=a,2=b", **flags).cases
    assert list(named["dice:b"]) == list(plain["dice:cup"])
    with pytest.raises(InputError, match="prediction_values names 'class_1'"):
        audit(numbered, mask_values="1=background,2=rim,0=cup", **flags)
    with pytest.raises(InputError, match="prediction_values names 'cup'"):
        audit(found, mask_values="1=background,2=rim,0=pit", **flags)
    with pytest.raises(InputError, match="differ in prediction_values"):
        audit(
            found.assign(prediction_values=["0=background,1=a", "0=background,1=b"]),
            mask_values="1=background,2=a,0=b",
            **flags,
        )


def test_equal_names_stay_apart_and_a_bad_file_costs_no_other_result(saved_model, table, tmp_path, capsys):
    scans, model = tmp_path / "scans", saved_model("daformer")
    sizes = {"a/1.png": (64, 64), "b/1.jpg": (40, 30), "b/1.png": (33, 70)}
    for (name, size), source in zip(sizes.items(), table["file_name"], strict=False):
        (scans / name).parent.mkdir(parents=True, exist_ok=True)
        Image.open(source).resize(size).save(scans / name)
    (scans / "a/0.png").write_bytes((scans / "a/1.png").read_bytes()[:200])
    (scans / "notes.docx").write_text("no image")
    with pytest.raises(SystemExit, match="1"):
        main(["predict", str(model), str(scans), "--outlines", "--batch-size", "2", "--output-dir", str(scans / "out")])
    printed = capsys.readouterr()
    assert "0.png cannot be read" in printed.err
    assert "such as notes.docx" in printed.out
    assert "The model reads gender, race, and got them as unknown." in printed.out
    assert list(read_table(scans / "out/unreadable.csv")["file_name"]) == [str(scans / "a/0.png")]
    found = read_table(scans / "out/predictions.csv")
    assert list(found["file_name"]) == [f"../{name}" for name in sizes]
    for row, size in zip(found.to_dict("records"), sizes.values(), strict=True):
        mask, outlined = read_mask(scans / "out" / row["prediction_file_name"]), row["outline_file_name"]
        assert mask.shape == size[::-1]
        pixels = np.array(Image.open(scans / "out" / outlined))
        drawn = (pixels[:, :, None] == np.array(OUTLINE_COLOURS[:2])).all(3).any(2)
        assert drawn.any()
        assert mask[drawn].all()
        cup, disc = (np.ptp(np.nonzero(part)[0]) + 1 if part.any() else 0 for part in (mask == 2, mask > 0))
        assert float(row["predicted_cdr"]) == pytest.approx(cup / disc)
    assert len(predict(model, scans, tmp_path / "again").table) == 3, "earlier masks are no scans"


def test_no_two_saved_names_match():
    files = ["/d/a/x.png", "/d/a/X.jpg", "/d/a/x-2.png", "/d/b/x.png", "/d/a/x.png"]
    assert saved_names(files, [False] * 5) == list(
        map(Path, ["a/x.png", "a/X-2.png", "a/x-2-2.png", "b/x.png", "a/x-3.png"])
    )


def test_a_tables_columns_are_kept_and_its_bad_rows_are_named(saved_model, table, tmp_path):
    shutil.copy(table["file_name"][0], tmp_path / "eye.png")
    (tmp_path / "list.csv").write_text("Path;Race;Score;note\neye.png;Black;7;=1+1\ngone.png;White;8;a\n;White;9;b\n")
    result = predict(saved_model("classifier"), tmp_path / "list.csv", tmp_path / "out", columns="file_name=path")
    (row,) = read_table(tmp_path / "out/predictions.csv").to_dict("records")
    assert (row["input_score"], row["note"], row["race"], row["file_name"]) == ("7", "=1+1", "Black", "../eye.png")
    assert row["prediction"] == ("glaucoma" if float(row["score:glaucoma"]) > 0.5 else "normal")
    assert "'=1+1" in (tmp_path / "out/predictions.csv").read_text()
    gone, empty = result.unreadable["problem"]
    assert "list.csv, row 3" in gone
    assert "row 4: file_name is empty" in empty


def test_flags_give_a_file_what_a_table_would(saved_model, table, tmp_path):
    file, model = table["file_name"][0], saved_model("lvit")
    (tmp_path / "one.csv").write_text(f"file_name,race,wording\n{file},asian,the left rim\n")
    predict(model, tmp_path / "one.csv", tmp_path / "table", prompt_column="wording")
    predict(model, file, tmp_path / "flags", patient={"Race": "Asian"}, text="the left rim")
    predict(model, file, tmp_path / "bare")
    masks = [read_mask(next((tmp_path / name / "masks").iterdir())) for name in ("table", "flags", "bare")]
    assert np.array_equal(masks[0], masks[1])
    assert not np.array_equal(masks[0], masks[2])


def test_bad_input_to_predict_is_refused_and_nothing_is_written(saved_model, table, tmp_path):
    file, model = table["file_name"][0], saved_model("classifier")
    (tmp_path / "empty/1/2/3/4/5/6/7").mkdir(parents=True)
    (tmp_path / "names.csv").write_text("path,race\na.png,white\n")
    (tmp_path / "codes.csv").write_text(f"file_name,race\n{file},2\n")
    for inputs, flags, message in [
        (tmp_path / "empty", {}, "more than 6 folders deep"),
        (tmp_path / "empty/1", {}, "holds no images"),
        (tmp_path / "gone.png", {}, "No image could be read.*does not exist"),
        (tmp_path / "names.csv", {}, "--columns file_name=NAME"),
        (tmp_path / "codes.csv", {}, "knows only asian, black, white"),
        (tmp_path / "codes.csv", {"split": "test"}, "no row whose split is test"),
        (file, {"split": "test"}, "are for a table"),
        (file, {"outlines": True}, "draws masks"),
        (file, {"text": "the cup"}, "reads text"),
        (file, {"patient": "sex=F"}, "reads gender, race"),
    ]:
        with pytest.raises(InputError, match=message):
            predict(model, inputs, tmp_path / "out", **flags)
    with pytest.raises(InputError, match="not an empty folder"):
        predict(model, file, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["codes.csv", "empty", "names.csv"]


@pytest.mark.parametrize("name", MODELS)
def test_a_long_job_tunes_its_own_model_and_predicts_the_same(name, saved_model, table):
    predictor, lent = Predictor.load(saved_model(name)), Predictor.load(AutoModel.from_pretrained(saved_model(name)))
    inputs = predictor.processor(list(table["file_name"][:3]))
    for each in (predictor, lent):
        each.prepare_for(1000)
    norms = [sum(isinstance(part, torch.nn.BatchNorm2d) for part in each.model.modules()) for each in (predictor, lent)]
    assert norms[0] == 0 < norms[1] or name not in ("fpn", "daformer", "classifier")
    assert torch.allclose(predictor.run(inputs).logits, lent.run(inputs).logits, atol=1e-4)


def test_the_results_are_the_owners_alone_and_a_killed_runs_images_are_cleared(saved_model, table, tmp_path):
    """A fork stands in for the command, and is killed once it has saved a picture."""
    model, files = saved_model("daformer"), list(table["file_name"][:2])
    if not (child := os.fork()):
        command.write_table = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        try:
            predict(model, files, tmp_path / "killed", outlines=True)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == signal.SIGKILL
    left = [path for path in tmp_path.iterdir() if path.is_dir()]
    assert {(len(list(each.rglob("*.png"))), each.stat().st_mode & 0o077) for each in left} == {(4, 0)}
    predict(model, files[:1], tmp_path / "killed", outlines=True)
    assert [path.name for path in tmp_path.iterdir()] == ["killed"] and len(list(tmp_path.rglob("*.png"))) == 2
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}


def test_a_models_own_grey_scaling_is_used_and_only_one_without_takes_a_window(tmp_path):
    scan = np.tile(np.arange(8, dtype=np.uint16) * 100, (8, 1))
    for window, drawn in ((None, 4), ("150,100", 6)):
        table = predict(thresholding(), scan, tmp_path / str(drawn), window=window).table
        assert table["size:spot"][0] == drawn / 8
    model = thresholding()
    own = model.usual_processor().replace(grey_scaling="deep-window:150,100")
    assert predict(model, scan, tmp_path / "same", own, window="150,100").table["size:spot"][0] == 6 / 8
    for other in ({"window": "40,400"}, {"grey_scaling": "robust"}):
        with pytest.raises(InputError, match="trained with the grey scaling deep-window:150,100"):
            predict(model, scan, tmp_path / "out", own, **other)


def test_help_and_refused_flags_need_no_torch():
    script = """
import contextlib, sys
from fairdomain_hf.cli import main
for words in ["predict -h", "evaluate -h", "export -h", "predict m i --output-dir o --device abacus",
              "evaluate m --data d --output-dir o --min-distance 0.9"]:
    with contextlib.suppress(SystemExit):
        assert main(words.split()) == 2
sys.exit(" ".join({"torch", "datasets", "pandas"} & set(sys.modules)) or 0)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).returncode == 0


def test_tables_and_images_in_memory_give_what_their_files_do(saved_model, table, tmp_path):
    model, rows = saved_model("classifier"), table[["file_name", "race"]].head(2)
    write_table(rows, tmp_path / "rows.csv")
    expected = predict(model, tmp_path / "rows.csv", tmp_path / "file").table
    for name, given in (("frame", rows), ("dataset", Dataset.from_pandas(rows).rename_column("file_name", "image"))):
        assert predict(model, given, tmp_path / name).table.to_dict("list") == expected.to_dict("list")
    with pytest.raises(InputError, match="cannot be predicted"):
        predict(model, 7, tmp_path / "out")
