"""`fairdomain prompts`, and the reviewed file's way back."""

import stat
from pathlib import Path

import pandas as pd
import pytest

from fairdomain_hf.cli import main
from fairdomain_hf.data.simulator import Cohort
from fairdomain_hf.errors import InputError
from fairdomain_hf.prompts import SRCPSettings, counterfactuals
from fairdomain_hf.tables.rows import read_table, write_table

NOTES = [Cohort().patient(0).note, "-Fever, dry cough and dyspnoea.\nCRP \u2265 5 \u00b5g.", "=1+1"]


@pytest.fixture
def table(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(pd.DataFrame({"file_name": "absent.png", "Note": [*NOTES, NOTES[0], ""]}), "notes.csv")
    assert main(["prompts", "notes.csv", "--columns", "text=note", "--output-dir", "review"]) == 0
    return read_table("review/rewrites.csv")


def reviewed(frame, prompts=NOTES):
    write_table(frame, "edited.csv")
    return counterfactuals(prompts, SRCPSettings(reviewed="edited.csv"))


def test_the_file_is_private_safe_and_explains_each_rejection(table):
    assert stat.S_IMODE(Path("review").stat().st_mode) == 0o700
    assert stat.S_IMODE(Path("review/rewrites.csv").stat().st_mode) == 0o600
    assert list(table["prompt"].unique()) == NOTES
    assert list(table["use"] == "yes") == list(table["reason"] == "")
    assert "passed, but others score higher" in set(table["reason"])
    assert not pd.read_csv("review/rewrites.csv", dtype=str).stack().str.match("[=+@-]", na=False).any()
    best = table.iloc[0]
    assert float(best["score"]) == pytest.approx(0.4 * float(best["distance"]) + 0.6, abs=1e-4)


def test_an_unedited_file_gives_what_generating_gives_without_the_encoder(table, encoder):
    generated = counterfactuals(NOTES, SRCPSettings())
    encoder.batches.clear()
    assert reviewed(table) == generated
    assert [len(found) for found in generated] == [3, 3, 0]
    assert encoder.batches == []


@pytest.mark.parametrize("name", ["excel.csv", "excel.txt", "excel.xlsx"])
def test_a_round_trip_through_a_spreadsheet_changes_nothing(table, name):
    saved = table.iloc[::-1].assign(use=table["use"].map({"yes": "TRUE", "no": "FALSE"}))
    saved["prompt"] = saved["prompt"].str.replace("\n", "\r\n")
    if name.endswith("xlsx"):
        saved.assign(score=pd.to_numeric(saved["score"]), use=saved["use"] == "TRUE").to_excel(name, index=False)
    else:
        form = {"sep": ";", "encoding": "utf-8-sig"} if name.endswith("csv") else {"sep": "\t", "encoding": "utf-16"}
        saved.assign(score=saved["score"].str.replace(".", ",")).to_csv(name, index=False, **form)
    assert counterfactuals(NOTES, SRCPSettings(reviewed=name)) == reviewed(table)


def test_a_file_that_lost_characters_is_refused(table):
    table.to_csv("lossy.csv", index=False, encoding="cp1252", errors="replace")
    with pytest.raises(InputError, match=r"lossy.csv, row \d+: .* CSV UTF-8"):
        counterfactuals(NOTES, SRCPSettings(reviewed="lossy.csv"))


def test_the_reviewer_rejects_edits_and_adds(table):
    third = table.loc[4, "rewrite"]
    table.loc[2, "use"] = ""
    table.loc[3, "rewrite"] = "Edited."
    added = [{"prompt": NOTES[0], "rewrite": "Added.", "use": "Yes"}]
    added += [{"prompt_id": table["prompt_id"].iloc[-1], "rewrite": "Two.", "use": "y"}]
    found = reviewed(pd.concat([table, pd.DataFrame(added)]))
    assert (found[0], found[2]) == (["Added.", "Edited.", third], ["Two."])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"use": "maybe"}, "row 2: use is 'maybe'"),
        ({"use": "", "distance": ""}, "row 2: use is ''"),
        ({"rewrite": ""}, "row 2: use is yes, but the rewrite is empty"),
        ({"prompt": "", "prompt_id": ""}, "row 2: use is yes, but the prompt is empty"),
        ({"prompt": "Something else."}, "row 2: the prompt is no longer"),
    ],
)
def test_an_unclear_row_is_refused(table, cells, message):
    table.loc[2, list(cells)] = list(cells.values())
    with pytest.raises(InputError, match=message):
        reviewed(table)


def test_prompts_that_the_file_lacks_are_counted_and_a_foreign_file_is_refused(table, capsys):
    assert reviewed(table, [NOTES[0], "New.", ""])[1:] == [[], []]
    assert "lacks 1 of the 2 prompts" in capsys.readouterr().err
    with pytest.raises(InputError, match="none of this data's prompts"):
        reviewed(table, ["New."])
    with pytest.raises(InputError, match="no column 'use'"):
        reviewed(table.drop(columns="use"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("notes.csv --columns text=note --output-dir review", "not an empty folder"),
        ("notes.csv --output-dir new", "has no prompts"),
        ("notes.csv", "either --output-dir"),
        ("notes.csv --columns text=note --findings notes.csv --output-dir new", "needs a column named finding"),
    ],
)
def test_bad_input_is_refused_and_a_review_is_never_overwritten(table, words, message, capsys):
    assert main(["prompts", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert read_table("review/rewrites.csv").equals(table)
    assert not Path("new").exists()
