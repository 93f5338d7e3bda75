"""The page to sign, and the exit status that goes with it."""

import hashlib
import html
import re
from datetime import date

import numpy as np
import pandas as pd
import pytest

import fairdomain_hf
from fairdomain_hf.cli import main
from fairdomain_hf.reports import print_audit, save_audit


def outlines(old=0.9, young=0.9):
    dice = np.r_[young + np.linspace(-0.02, 0.02, 100), old + np.linspace(-0.02, 0.02, 100)]
    return pd.DataFrame(
        {"age": [40] * 100 + [70] * 100, "dice": dice, "date": pd.date_range("2026-02-27", periods=200)}
    )


def page_of(folder, table, **options):
    save_audit(fairdomain_hf.audit(table, resamples=200, **{"attributes": "age"} | options), folder)
    source = (folder / "acceptance.html").read_text("utf-8")
    return " ".join(html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", source, flags=re.DOTALL)).split())


def test_the_page_says_what_was_tested_and_how_each_requirement_fared(tmp_path):
    page = page_of(
        tmp_path, outlines(old=0.7).assign(model_hash="abc123"), require="dice=0.8", intended_use="<b>Triage"
    )
    data_hash = hashlib.sha256((tmp_path / "cases.csv").read_bytes()).hexdigest()
    for words in (date.today().isoformat(), fairdomain_hf.__version__, "abc123", data_hash, "<b>Triage", "Signature"):
        assert words in page
    assert "2026-02 to 2026-09" in page and "2026-02-27" not in page
    assert re.search(r"dice 0.8 age “60\+” Dice 0.700 \(.69\d to .70\d\) missed", page)


def test_a_mended_model_stands_beside_its_earlier_audit_under_the_same_requirements(tmp_path):
    page_of(tmp_path / "first", outlines(old=0.7))
    page = page_of(tmp_path / "second", outlines(old=0.88), require="dice=0.8", before=tmp_path / "first")
    assert re.search(r"Dice 0.700 \(.*?\) missed age “60\+” Dice 0.880 \(.*?\) met", page)
    with pytest.raises(fairdomain_hf.InputError, match="holds no audit"):
        fairdomain_hf.audit(outlines(), before=tmp_path / "absent")


def test_no_missed_requirement_is_folded_away(tmp_path, capsys):
    organs, sites = [f"organ{letter}" for letter in "abcdefgh"], [f"site{letter}" for letter in "abcdefghij"]
    table = pd.DataFrame({f"dice:{name}": 0.6 + np.resize([-0.02, 0, 0.02], 300) for name in organs})
    table["domain"] = np.repeat(sites, 30)
    page = page_of(tmp_path, table, attributes=[], require="dice=0.8")
    print_audit(fairdomain_hf.audit(table, require="dice=0.8", resamples=200))
    findings = capsys.readouterr().out.partition("What to do next")[0]
    assert all(name in page for name in organs) and all(name in findings for name in organs + sites)


def test_the_reports_plots_draw_the_floor(tmp_path):
    page_of(tmp_path, outlines(), require="dice=0.5")
    report = (tmp_path / "report.html").read_text("utf-8")
    places = re.findall(r'<line style="stroke: #b3261e" x1="([\d.]+)%"', report)
    assert "the required 0.5" in report and len(places) == 3 and 0 < float(places[0]) < 10


def test_dates_that_can_be_read_both_ways_give_no_period(tmp_path):
    assert "period" not in fairdomain_hf.audit(outlines().assign(date="01/02/2026")).subject


@pytest.mark.parametrize(
    ("table", "failing"),
    [
        (outlines(old=0.7), ["degraded", "disparity", "inconclusive"]),
        (outlines(old=0.85, young=0.95), ["disparity", "inconclusive"]),
        (outlines()[::20], ["inconclusive"]),
        (outlines(), []),
    ],
)
def test_fail_on_exits_with_3_on_that_verdict_and_graver_ones_after_saving(tmp_path, table, failing):
    table.to_csv(tmp_path / "cases-in.csv", index=False)
    words = [
        "audit",
        str(tmp_path / "cases-in.csv"),
        "--attributes",
        "age",
        "--require",
        "dice=0.75",
        "--resamples",
        "200",
    ]
    failed = []
    for verdict in ("degraded", "disparity", "inconclusive"):
        try:
            main([*words, "--fail-on", verdict, "--output-dir", str(tmp_path / verdict)])
        except SystemExit as stop:
            failed.append((verdict, stop.code))
        assert (tmp_path / verdict / "acceptance.html").is_file()
    assert failed == [(verdict, 3) for verdict in failing]
