"""The audit command and everything that it writes."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from PIL import Image

import fairdomain_hf
from fairdomain_hf.cli import main
from fairdomain_hf.reports import print_audit, save_audit
from fairdomain_hf.scoring import read_audit, score_masks
from tests.scoring.cohorts import CLASSES, classified, disc, measured, pick


def run(table, folder, *flags):
    assert main(["audit", str(table), "--output-dir", str(folder), "--resamples", "100", *flags]) == 0
    return json.loads((folder / "audit.json").read_text("utf-8"))


def write_masks(folder, count=6, stored=(0, 1, 2), predicted=None):
    rows = []
    for number in range(count):
        names = {
            "file_name": f"i{number}.png",
            "mask_file_name": f"m{number}.png",
            "prediction_file_name": f"p{number}.png",
        }
        pixels = [disc(8, 16) * 90, np.uint8(stored)[disc(8, 16)], np.uint8(predicted or stored)[disc(8, 16, number)]]
        for name, array in zip(names.values(), pixels, strict=True):
            Image.fromarray(array).save(folder / name)
        rows.append(names | {"patient_id": f"patient{number}", "race": "white", "sex": "f"})
    pd.DataFrame(rows).to_csv(folder / "masks.csv", index=False)
    return folder / "masks.csv"


def test_cases_csv_audits_to_the_same_result(tmp_path):
    frame = classified(200).assign(age=np.arange(200) / 2, domain=["PA", "ap"] * 100, note="private")
    save_audit(
        audit := fairdomain_hf.audit(frame, "race,age", resamples=100, data_name="cases.csv"), tmp_path / "first"
    )
    assert run(tmp_path / "first" / "cases.csv", tmp_path / "again", "--attributes", "race,age") == audit.to_dict()
    assert "private" not in (tmp_path / "first" / "cases.csv").read_text("utf-8")


def test_a_spacing_column_gives_each_row_its_millimetres_unless_the_flag_overrides_it(tmp_path, capsys):
    frame = pd.read_csv(write_masks(tmp_path)).assign(prediction_file_name="p3.png")

    def distances(name, steps, *flags):
        frame.assign(Spacing=steps).to_csv(tmp_path / "masks.csv", index=False, sep=";", decimal=",")
        run(tmp_path / "masks.csv", tmp_path / name, *flags)
        return pd.read_csv(tmp_path / name / "cases.csv")["hd95:class_2"].tolist()

    steps = [0.5, 0.25, 2.0] * 2  # every prediction is three pixels to the side
    assert distances("column", steps) == pytest.approx([1.5, 0.75, 6] * 2)
    assert distances("flag", steps, "--spacing", "0.1") == pytest.approx([0.3] * 6)
    frame.assign(spacing=[1, 0, 1, 1, 1, 1]).to_csv(tmp_path / "masks.csv", index=False)
    assert main(["audit", str(tmp_path / "masks.csv"), "--output-dir", str(tmp_path / "zero")]) == 2
    assert "row 3: spacing is 0" in capsys.readouterr().err


def test_mask_files(tmp_path):
    table, out = write_masks(tmp_path, stored=(255, 128, 0)), tmp_path / "out"
    found = run(table, out, "--attributes", "race", "--mask-values", "255=background,128=rim,0=Cup", "--spacing", "0.5")
    cup = disc(8, 16) == 2
    expected = np.mean([(cup & np.roll(cup, shift, axis=1)).sum() / cup.sum() for shift in range(6)])
    assert pick(found["results"], metric="dice", class_name="cup")["overall"] == pytest.approx(expected)
    assert pick(found["results"], metric="hd95", class_name="cup")["unit"] == "mm"
    assert re.findall(r"<h3>(.*)</h3>", (out / "worst_cases.html").read_text("utf-8"))[:2] == ["i5.png", "i4.png"]
    for name in ("report.html", "audit.json", "tables.md", "tables.tex"):
        assert not re.search(rf"patient\d|\.png|<img|{re.escape(str(tmp_path))}", (out / name).read_text("utf-8"))
    assert run(out / "cases.csv", tmp_path / "again", "--attributes", "race", "--data-name", "masks.csv") == found


def test_one_structure_may_be_255_in_references_and_1_in_predictions(tmp_path):
    table = write_masks(tmp_path, count=1, stored=(0, 255, 255), predicted=(0, 1, 1))
    assert fairdomain_hf.audit(table).cases["dice:class_1"].tolist() == [1]


def test_a_bad_mask_names_its_row(tmp_path, capsys):
    table = write_masks(tmp_path)
    Image.fromarray(disc(4, 8, size=24)).save(tmp_path / "p2.png")
    assert main(["audit", str(table), "--output-dir", str(tmp_path / "out")]) == 2
    assert re.search("row 4.*is 48 x 48", capsys.readouterr().err)
    assert not (tmp_path / "out").exists()


def test_masks_whose_palettes_were_reordered_are_refused(tmp_path):
    table = write_masks(tmp_path, count=2)
    for number, order in enumerate(([0, 1, 2], [0, 2, 1])):
        mask = Image.fromarray(np.uint8(order)[disc(8, 16)])
        mask.putpalette(np.uint8([[0, 0, 0], [255, 0, 0], [0, 0, 255]])[order].tobytes())
        mask.save(tmp_path / f"m{number}.png")
    with pytest.raises(fairdomain_hf.InputError, match=r"row 3: .*Save the masks with one palette"):
        fairdomain_hf.audit(table)


def test_a_new_audit_removes_the_earlier_ones_pictures_but_not_a_users_page(tmp_path):
    run(write_masks(tmp_path, count=1), tmp_path / "out")
    assert [(tmp_path / "out" / name).stat().st_mode & 0o077 for name in ("worst_cases.html", "cases.csv")] == [0, 0]
    audit = fairdomain_hf.audit(classified(30), resamples=100)
    save_audit(audit, tmp_path / "out")
    assert not (tmp_path / "out/worst_cases.html").exists()
    (tmp_path / "worst_cases.html").write_text("mine")
    with pytest.raises(fairdomain_hf.InputError, match="was not written by fairdomain"):
        save_audit(audit, tmp_path)
    with pytest.raises(fairdomain_hf.InputError, match=r"Cannot write .*Choose another"):
        save_audit(audit, tmp_path / "worst_cases.html" / "audit")


def test_markup_in_a_name_stays_text(tmp_path, capsys):
    names = ["<script>x</script>", "=cmd|'a'!a1", "[bold]![a](http://a.b)*b*", "\\input{x}%$", "\x1b[2j"]
    frame = measured({name: 0.5 + index / 10 for index, name in enumerate(names)}, n=20).assign(domain="<i>")
    audit = fairdomain_hf.audit(frame, "race", resamples=100, notes=["<u>\n\\newpage"])
    save_audit(audit, tmp_path)
    print_audit(audit)
    printed = capsys.readouterr().out
    assert "[bold]" in printed
    assert "\x1b" not in printed
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert not re.search("<script|<i>|<u>", page)
    rendered = MarkdownIt().enable("table").render((tmp_path / "tables.md").read_text("utf-8"))
    assert set(re.findall(r"<(\w+)", rendered)) == {"p", "h3", "table", "thead", "tbody", "tr", "th", "td"}
    assert "=cmd|'a'!a1 (20)" in rendered
    latex = (tmp_path / "tables.tex").read_text("utf-8")
    assert r"\textbackslash{}input\{x\}\%\$" in latex
    assert not re.search(r"^[^%\n]*\\(input|newpage)", latex, re.MULTILINE)
    assert "'=cmd" in (tmp_path / "cases.csv").read_text("utf-8")


def test_only_the_terminal_shows_a_score_of_under_5_patients(tmp_path, capsys):
    measured({"a": 0.8, "b": 0.7, "rare": 0.123}, n={"a": 50, "b": 50, "rare": 4}).to_csv(tmp_path / "t.csv")
    run(tmp_path / "t.csv", tmp_path / "out", "--attributes", "race")
    assert "0.123" in capsys.readouterr().out
    for name in ("report.html", "tables.md", "tables.tex"):
        text = (tmp_path / "out" / name).read_text("utf-8")
        assert "0.123" not in text
        assert "a few other patients" in text


def test_a_training_runs_table_fits_100_columns_unbroken(capsys):
    scores = [score_masks(disc(8, 16), disc(shift + 6, 16, shift), CLASSES) for shift in range(5)]
    frame = pd.DataFrame(scores * 40).assign(race=["asian", "white"] * 100, domain=["en-face"] * 100 + ["slo"] * 100)
    print_audit(fairdomain_hf.audit(frame, "race", resamples=100))
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 100
    assert [line.count("]") for line in lines if "asian (50)" in line] == [2, 2]


def test_a_stored_audit_of_format_1_gets_todays_pages(tmp_path):
    stored = Path(__file__).parents[2] / "fixtures" / "format-1" / "run"
    again = run(stored / "audit" / "cases.csv", tmp_path / "again", "--attributes", "gender")
    old = read_audit(stored)["results"][0]
    assert again["results"][0]["groups"]["male"]["value"] == pytest.approx(old["groups"]["male"]["value"])
    assert main(["compare", str(stored), str(tmp_path / "again"), "--output-dir", str(tmp_path / "both")]) == 0
    assert "no clear difference" in (tmp_path / "both" / "comparison.html").read_text("utf-8")


def test_users_files_are_never_replaced(tmp_path, capsys):
    classified(50).to_csv(tmp_path / "cases.csv")
    before = (tmp_path / "cases.csv").read_bytes()
    assert main(["audit", str(tmp_path / "cases.csv"), "--output-dir", str(tmp_path)]) == 2
    assert (tmp_path / "cases.csv").read_bytes() == before
    run(tmp_path / "cases.csv", tmp_path / "out")
    run(tmp_path / "cases.csv", tmp_path / "out", "--attributes", "race")
    assert main(["audit", str(tmp_path / "out" / "cases.csv"), "--output-dir", str(tmp_path / "out")]) == 2
    assert capsys.readouterr().err.count("Choose another --output-dir") == 2


def test_auditing_never_imports_torch(tmp_path):
    arguments = [
        "audit",
        str(write_masks(tmp_path, count=2)),
        "--attributes",
        "race",
        "--output-dir",
        str(tmp_path / "o"),
    ]
    code = f"import sys, fairdomain_hf.cli as c; assert c.main({arguments}) == 0; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, cwd=Path(__file__).parents[3])
