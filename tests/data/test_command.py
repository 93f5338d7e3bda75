import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image, PngImagePlugin

from fairdomain_hf import InputError, load_dataset
from fairdomain_hf.cli import main
from fairdomain_hf.colours import OUTLINE_COLOURS
from fairdomain_hf.data import describe, export
from tests.data import harvard_files
from tests.data.helpers import all_rows, column, disc, make_folder, picture, save


def data(*words):
    return main(["data", *map(str, words)])


def test_inspect_counts_and_compares_the_domains(tmp_path, capsys):
    make_folder(tmp_path, 8, domain=list("aaaabbbb"), sex=list("fffmfmmm"), age=[50, 70] * 4)
    assert data("inspect", tmp_path, "--mask-values", "1=rim,2=cup", "--output-dir", tmp_path / "out") == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    for expected in ["Images: 8 of 8 patients", "a 4 0", "b 3 1", "f 3 1 0", "m 1 2 1", "2 = cup, in 8 masks"]:
        assert expected in lines
    assert "sex, a against b: 50%, which confounds comparing them (f: 75% and 25%)" in lines
    assert "age, a against b: 0%" in lines and "No problems found." in lines
    sheet = np.array(Image.open(tmp_path / "out/contact_sheet.png"))
    assert all((sheet[30:] == colour).all(axis=2).sum() > 500 for colour in OUTLINE_COLOURS[:2])


def test_inspect_lists_every_problem_at_once(tmp_path, capsys):
    splits = ["train"] * 5 + ["holdout", "test", "test"]
    make_folder(tmp_path, 8, patient_id=list("abcdefga"), split=splits, age=[1, 2, 3, "old", 5, 6, 7, 8])
    (tmp_path / "images/1.png").unlink()
    (tmp_path / "images/2.png").write_text("oops")
    save(tmp_path / "masks/3.png", disc((20, 20)))
    save(tmp_path / "masks/4.png", disc() * 9)
    save(tmp_path / "images/6.png", np.dstack([picture(0)] * 3))
    assert data("inspect", tmp_path) == 2
    report = capsys.readouterr().out.partition("Problems (8):")[2]
    for problem in [
        "row 3: the image images/1.png is not at",
        "row 4: .* is not a PNG",
        "row 5: the mask is 20 x 20",
        "values 0, 1, 2, 9, 18.*row 6",
        "row 7: the split is 'holdout'",
        "row 8: images/6.png in test is the same image as images/0.png",
        "row 9: patient a is in test",
        "row 5: 'age' is cut into bands",
    ]:
        assert re.search(problem, report), problem


def test_inspect_copes_when_nothing_can_be_read(tmp_path, capsys):
    assert data("inspect", make_folder(tmp_path, 2, file_name=["a.png", "b.png"], sex=["f", "m"])) == 2
    assert "Problems (2)" in capsys.readouterr().out


@pytest.fixture
def study(tmp_path):
    columns = {"sex": list("fmfm"), "surname": ["Secret"] * 4, "text": ["Secret note"] * 4, "spacing": ["0.5"] * 4}
    patients = ["Secret1", "Secret1", "Secret2", "Secret3"]
    names = ["Secret.png", *(f"images/{index}.png" for index in (1, 2, 3))]
    folder = make_folder(tmp_path / "study", patient_id=patients, file_name=names, label=["a", "b", "", "a"], **columns)
    header = PngImagePlugin.PngInfo()
    header.add_text("Patient", "Secret")
    save(folder / "Secret.png", picture(0), pnginfo=header)
    return [folder, "--mask-values", "1=rim,2=cup", "--positive-label", "a", "--attributes", "sex"]


def test_an_export_drops_names_headers_and_notes_and_reads_back(tmp_path, study, monkeypatch):
    monkeypatch.setattr(export, "_SHARD_BYTES", 1000)
    out = tmp_path / "out"
    assert data("export", *study, "--output-dir", out) == 0
    shards = sorted(out.glob("data/*"))
    written = [str(pyarrow.parquet.read_table(shard).to_pylist()) for shard in shards]
    written += [str(pyarrow.parquet.read_schema(shard).metadata) for shard in shards]
    written += [(out / name).read_text() for name in ("README.md", "fairdomain.json")]
    assert len(shards) > 2 and not any("Secret" in text or str(tmp_path) in text for text in written)

    back = load_dataset(out)
    for index, row in enumerate(all_rows(back)):
        assert np.array_equal(row["image"], picture(index)) and np.array_equal(row["mask"], disc(shift=index))
    assert column(back, "split") == ["train"] * 3 + ["test"] and column(back, "label") == [1, 0, None, 1]
    assert column(back, "patient_id") == ["p000001", "p000001", "p000002", "p000003"]
    assert column(back, "sex") == list("fmfm") and column(back, "spacing") == [[0.5, 0.5]] * 4
    facts = describe(back)
    assert (facts.mask_classes, facts.label_classes) == (["background", "rim", "cup"], ["b", "a"])

    shards[-1].unlink()
    with pytest.raises(InputError, match="Copy the whole export"):
        load_dataset(out)
    (out / "fairdomain.json").write_text('{"format_version": 3}')
    with pytest.raises(InputError, match="Upgrade fairdomain-hf"):
        load_dataset(out)


def test_an_export_opens_without_this_package(tmp_path, study):
    assert data("export", *study, "--text", "--output-dir", tmp_path / "out") == 0
    script = """
import json, sys
sys.modules["fairdomain_hf"] = None  # importing it now fails
import datasets, numpy
rows = datasets.load_dataset("out")["test"]
print(json.dumps([rows.features["label"].names, rows[0]["text"], numpy.array(rows[0]["image"]).tolist()]))
"""
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "home")}
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=offline, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == [["b", "a"], "Secret note", picture(3).tolist()]


def test_an_exports_card_keeps_the_licence(tmp_path):
    harvard_files.write_subjects(tmp_path / "in", harvard_files.fairseg)
    assert data("export", tmp_path / "in", "--output-dir", tmp_path / "out") == 0
    assert "license: cc-by-nc-nd-4.0" in (tmp_path / "out/README.md").read_text()
    assert describe(load_dataset(tmp_path / "out")).licence == "cc-by-nc-nd-4.0"


def test_nothing_is_overwritten_or_half_written(tmp_path, study, capsys):
    before = sorted(tmp_path.rglob("*"))
    assert data("export", *study, "--output-dir", study[0]) == 2
    assert data("simulate", "--output-dir", study[0]) == 2
    assert data("export", *study, "--attributes", "race", "--output-dir", tmp_path / "out") == 2
    assert sorted(tmp_path.rglob("*")) == before
    assert capsys.readouterr().err.count("not an empty folder") == 2


def test_a_mounted_volume_is_refused_before_any_work(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("os.path.ismount", lambda path: path == tmp_path)
    assert data("simulate", "--output-dir", tmp_path) == 2
    assert "Name a new folder inside it" in capsys.readouterr().err


COHORT = "simulated:patients=8,size=32"


def pixels_and_groups(dataset, masks):
    return {
        (row["image"].tobytes(), row["mask"].tobytes() if masks else row["label"], float(row["age"]), row["race"])
        for row in all_rows(dataset)
    }


@pytest.mark.parametrize(
    ("layout", "task", "rows"),
    [
        ("fairdomain", "segmentation", 16),
        ("fairdomain", "classification", 16),
        ("fairseg", "segmentation", 8),
        ("fairvlmed", "classification", 8),
    ],
)
def test_simulate_writes_harvard_layouts_that_stay_marked_as_simulated(tmp_path, layout, task, rows):
    assert data("simulate", "--patients", 8, "--size", 32, "--layout", layout, "--output-dir", tmp_path) == 0
    dataset = load_dataset(tmp_path, task=task)
    written = pixels_and_groups(dataset, task == "segmentation")
    assert len(written) == rows and written <= pixels_and_groups(load_dataset(COHORT), task == "segmentation")
    assert describe(dataset).simulated and describe(dataset).licence is None


def test_a_simulated_folder_is_the_cohort_itself(tmp_path):
    assert data("simulate", "--patients", 8, "--size", 32, "--output-dir", tmp_path) == 0
    assert replace(describe(load_dataset(tmp_path)), layout="simulated") == describe(load_dataset(COHORT))
