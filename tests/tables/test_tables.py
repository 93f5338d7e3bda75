import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pytest

from fairdomain_hf import InputError
from fairdomain_hf.tables.cells import read_numbers, resolve_path
from fairdomain_hf.tables.flags import parse_pairs
from fairdomain_hf.tables.labels import label_classes
from fairdomain_hf.tables.rows import read_table, write_table

CLEAN = "patient_id,race,score\n007,White,0.5\n7,Māori,\n"
CELLS = {"patient_id": ["007", "7"], "race": ["White", "Māori"], "score": ["0.5", ""]}


def read(tmp_path, text, encoding="utf-8", name="t.csv", **options):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return read_table(tmp_path / name, **options)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        ("sep=;\n" + CLEAN.replace(",", ";"), "utf-8"),
        ("Reader study\n\n" + CLEAN + ",,\n  \n", "utf-8"),
        (CLEAN.replace(",", ", ").replace("\n", ",\n"), "utf-8"),
        (CLEAN.replace("patient_id,race", "Patient ID, RACE "), "utf-8"),
        (",patient_id,race,score\n0,007,White,0.5\n1,7,Māori,\n", "utf-8"),
    ],
)
def test_text_as_people_save_it(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding).to_dict("list") == CELLS


@pytest.mark.parametrize(("name", "encoding"), [("Gaë Tâtö-Niçfénî", "utf-8"), ("männlich", "cp1252")])
def test_accented_names(tmp_path, name, encoding):
    text = "id,race,score\n" + "".join(f"P{i},{name},0.{i}\nQ{i},Métis,0.5\n" for i in range(7))
    assert set(read(tmp_path, text, encoding)["race"]) == {name, "Métis"}


def test_other_formats_give_the_same_cells(tmp_path):
    frame = pd.DataFrame(CELLS | {"score": [0.5, None]})
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    frame.to_parquet(tmp_path / "t.parquet")
    (tmp_path / "t.jsonl").write_text("\n".join(json.dumps(row) for row in frame.to_dict("records")))
    for name in ("t.xlsx", "t.parquet", "t.jsonl"):
        assert read_table(tmp_path / name).to_dict("list") == CELLS


def test_a_comma_in_a_header_does_not_hide_the_semicolons(tmp_path):
    assert read(tmp_path, "age, years;score\n61,5;0,25\n").to_dict("list") == {
        "age, years": ["61,5"],
        "score": ["0,25"],
    }


def test_rows_are_numbered_as_a_spreadsheet_shows_them(tmp_path):
    assert list(read(tmp_path, 'a,b\n1,"two\nlines"\n\n3,4\n').index) == [2, 4]


def test_columns_are_renamed_over_those_of_the_same_name(tmp_path):
    frame = read(tmp_path, "label,DX\nold,new\n", columns=parse_pairs("label = dx"))
    assert frame.to_dict("list") == {"label": ["new"]}
    with pytest.raises(InputError, match="no column 'prob'"):
        read(tmp_path, CLEAN, columns={"score": "prob"})


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        ("", "t.csv", "empty"),
        ("a,b\n", "t.csv", "no rows"),
        ("a,A\n1,2\n", "t.csv", "two columns"),
        ("a,b\n1,0,5\n", "t.csv", "row 2 has 3 cells"),
        ("a,b,c\n1,2,3\n1,2", "t.csv", "row 3 has 2 cells"),
        ('a,b\n1,"open\n2,3\n', "t.csv", "row 2 .* quote"),
        ("id,b\n1,2\nTotal,2\n", "t.csv", "row 3 .* sums up"),
        ("a,b\n1,2\n", "t.xlsx", "damaged"),
        ("a,b\n1,2\n", "t.parquet", "damaged"),
        ('{"a": 1}\n{"a":', "t.jsonl", "row 2"),
    ],
)
def test_bad_tables_name_the_file_and_the_cause(tmp_path, text, name, cause):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read(tmp_path, text, name=name)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0,125", "1,250", "", "NA"], [0.125, 1.25, np.nan, np.nan]),
        (["1.234", "5e-1", "\u22122"], [1.234, 0.5, -2]),
        (["75%", "12,5 %"], [0.75, 0.125]),
    ],
)
def test_numbers(cells, expected):
    np.testing.assert_array_equal(read_numbers(pd.DataFrame({"x": cells}), "x"), expected)


@pytest.mark.parametrize("cells", [["12", "1,234"], ["0.5", "1,234"], ["0,5", "1.234"], ["1", "inf"], ["1", "75%"]])
def test_doubtful_numbers_are_refused(cells):
    with pytest.raises(InputError, match="row 1: x is"):
        read_numbers(pd.DataFrame({"x": cells}), "x")


def test_written_text_is_no_formula_and_reads_back(tmp_path):
    texts = ["=1+1", "+a", "-b", "@c", "'=d", "'plain", 'a,"b"', "é\n日本", "-1.5", "007"]
    write_table(pd.DataFrame({"=name": texts, "x": 1 / 3}), tmp_path / "t.csv")
    raw = pd.read_csv(tmp_path / "t.csv", dtype=str)
    assert list(raw["'=name"][:5]) == ["'=1+1", "'+a", "'-b", "'@c", "''=d"]
    assert raw["'=name"][8] == "-1.5"
    back = read_table(tmp_path / "t.csv")
    assert list(back["=name"]) == texts
    assert set(read_numbers(back, "x")) == {1 / 3}


@pytest.mark.parametrize(
    ("values", "positive", "classes"),
    [
        (["Yes", "no ", ""], None, ["no", "yes"]),
        (["1.0", "0", "1"], None, ["0", "1"]),
        (["1", "-1"], None, ["-1", "1"]),
        (["glaucoma", "no glaucoma"], None, ["no glaucoma", "glaucoma"]),
        (["cat", "dog"], "Cat", ["dog", "cat"]),
        (["10", "2", "1"], None, ["1", "2", "10"]),
    ],
)
def test_label_classes(values, positive, classes):
    assert label_classes(values, positive) == classes


@pytest.mark.parametrize(("values", "positive"), [(["1", "2"], None), (["a", "b"], None), (["a", "b"], "c")])
def test_an_unclear_positive_class_is_refused(values, positive):
    with pytest.raises(InputError, match="--positive-label"):
        label_classes(values, positive)


def test_windows_paths():
    assert resolve_path(Path("data"), "masks\\a.png") == Path("data/masks/a.png")


@pytest.mark.parametrize("code", [-1, "-99", 999])
def test_a_code_for_a_failed_case_is_no_probability(code):
    fractions = np.linspace(0, 1, 20).tolist()
    with pytest.raises(InputError, match=r"row 20: score is .* all other values lie from 0 to 1"):
        read_numbers(pd.DataFrame({"score": [*fractions, code]}), "score")
    assert read_numbers(pd.DataFrame({"score": [*fractions, -0.3, code]}), "score")[-1] == float(code)


@pytest.mark.parametrize("name", ["t.csv.gz", "T.CSV.GZ", "t.tsv.bz2", "t.csv.xz", "t.csv.zip", "t.zip", "t.jsonl.gz"])
def test_a_compressed_table_reads_as_the_plain_one(tmp_path, name):
    frame, packing = pd.DataFrame(CELLS), "gzip" if name.isupper() else "infer"
    if "jsonl" in name:
        frame.to_json(tmp_path / name, orient="records", lines=True)
    else:
        frame.to_csv(tmp_path / name, index=False, sep="\t" if "tsv" in name else ",", compression=packing)
    assert read_table(tmp_path / name).to_dict("list") == CELLS
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-12])
    with pytest.raises(InputError, match="damaged"):
        read_table(tmp_path / name)


def test_zstandard_and_the_limits_of_compressed_tables(tmp_path, monkeypatch):
    with pyarrow.output_stream(tmp_path / "t.csv.zst") as stream:
        stream.write(CLEAN.encode())
    assert read_table(tmp_path / "t.csv.zst").to_dict("list") == CELLS
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("t.csv", CLEAN), archive.writestr("__MACOSX/._t.csv", "\0")
    assert read_table(tmp_path / "t.zip").to_dict("list") == CELLS
    with zipfile.ZipFile(tmp_path / "t.zip", "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(InputError, match="the only file"):
        read_table(tmp_path / "t.zip")
    monkeypatch.setattr("fairdomain_hf.tables.rows.MAX_UNPACKED_BYTES", 10)
    with pytest.raises(InputError, match="Unpack it"):
        read_table(tmp_path / "t.csv.zst")
