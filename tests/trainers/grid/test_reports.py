"""A grid's tables and figures, from results written by hand."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fairdomain_hf.reports.grid import figures as grid_figures
from fairdomain_hf.reports.grid.results import (
    FIGURES,
    POOLED,
    GridResults,
    Layout,
    Line,
    figures_of,
    score_frame,
)
from fairdomain_hf.reports.grid.saving import GRID_FILES, TABLE_FILES, save_grid
from fairdomain_hf.reports.grid.tables import score_tables

NASTY = "=SUM(A1) | $x_{1 & 50%"
# Each row's overall Dice and its two groups', for each seed.
TARGET = {
    "Base": [(0.60, 0.50, 0.70), (0.70, 0.60, 0.80)],
    "Fair": [(0.60, 0.59, 0.61), (0.62, 0.60, 0.64)],
    NASTY: [(0.50, 0.30, 0.70)],
}


def audit_result(overall, groups, attribute="race", domain="new", class_name="cup", scaled=0.5):
    return {
        **{"domain": domain, "metric": "dice", "class_name": class_name, "attribute": attribute},
        **{"overall": overall, "equity_scaled": scaled, "n_patients": 100, "higher_is_better": True},
        "groups": {
            name: {"value": value, "n_patients": 9 if name == "black" else 91} for name, value in groups.items()
        },
    }


@pytest.fixture(scope="module")
def results():
    records = []
    for row, seeds in TARGET.items():
        for seed, (overall, black, white) in enumerate(seeds):
            audit = [
                audit_result(overall, {"black": black, "white": white}),
                audit_result(overall + 0.2, {"black": black + 0.2, "white": white + 0.2}, class_name="rim"),
                audit_result(0.9, {"black": 0.89, "white": 0.92}, domain="old"),
            ]
            records += [figure | {"row": row, "seed": seed} for figure in figures_of(audit, "race")]
    lines = [Line(row, "race", "new", row, ["old"], len(seeds), 2 - len(seeds)) for row, seeds in TARGET.items()]
    curves = pd.DataFrame(
        [("Base", seed, step, (1 + seed) / step, None) for seed in (0, 1) for step in (1, 2)],
        columns=["label", "seed", "step", "loss", "validation"],
    )
    layouts = [Layout(["dice"], ["overall", "groups", "gap"])]
    source = Line("Base", "race", "old", "Base (source)", ["old"], 2, 0)
    return GridResults(
        "Test",
        [],
        True,
        ["race"],
        [0, 1],
        layouts,
        list(FIGURES),
        [*lines, source],
        score_frame(records),
        curves,
        [],
        [],
    )


def test_a_table_has_a_section_for_each_class_with_means_and_sample_deviations(results):
    (table,) = score_tables(results)
    assert table.header == ["Class", "Method", "Seeds", "Dice", "black* Dice", "white Dice", "Dice gap"]
    cup, rim = table.sections
    assert cup[0] == ["cup", "Base", "2", "0.650 ± 0.071", "0.550 ± 0.071", "0.750 ± 0.071", "0.200 ± 0.000"]
    assert rim[2] == ["rim", NASTY, "1 (1 failed)", "0.700", "0.500", "0.900", "0.400"]
    assert "* Under 20 patients: black." in table.footnotes[0]
    (table,) = score_tables(replace(results, layouts=[Layout(["dice"], ["overall"], classes="mean", unit="percent")]))
    assert table.sections[0][0] == ["Base", "2", "75.00 ± 7.07"]


def test_pooled_figures_are_those_of_fairvlms_first_row():
    """SAMed's cup Dice in the supplement's table 9. An intersection holds the same patients, and is not pooled."""
    values = {
        "gender": [86.47, 87.03],
        "ethnicity": [86.53, 89.04],
        "race": [85.68, 87.30, 86.70],
        "language": [86.52, 90.77, 88.38],
        "gender*race": [1, 2],
    }
    audit = [
        audit_result(0.8671, {str(place): value / 100 for place, value in enumerate(groups)}, attribute, scaled=scaled)
        for (attribute, groups), scaled in zip(values.items(), (0.1, 0.2, 0.3, 0.4, 0.9), strict=True)
    ]
    figures = {each["figure"]: 100 * each["value"] for each in figures_of(audit, POOLED)}
    assert [figures[name] for name in ("std", "di", "rpg", "worst", "equity_scaled")] == pytest.approx(
        [1.53, 1.17, 5.61, 85.68, 25], abs=0.01
    )


def test_a_pooled_score_is_undefined_if_one_attributes_is():
    audit = [audit_result(0.8, {"a": 0.7, "b": 0.9}), audit_result(0.8, {"c": None}, "language", scaled=None)]
    assert {each["figure"]: each["value"] for each in figures_of(audit, POOLED)}["equity_scaled"] is None


def test_the_pareto_front_keeps_ties_and_drops_what_is_beaten():
    gains = np.array([[1, 3], [2, 2], [2, 2], [2, 1], [3, 0], [0, 0]])
    assert grid_figures.pareto_front(gains).tolist() == [True, True, True, False, True, False]


def test_the_figures_show_the_scores_and_say_that_they_are_simulated(results):
    drawn = {name: getattr(grid_figures, f"{name}_figure")(results) for name in FIGURES}
    assert all("(simulated data)" in " ".join(figure.get_suptitle().split()) for figure in drawn.values())
    assert [bar.get_width() for bar in drawn["disparity"].axes[0].patches] == pytest.approx(
        [0.03, 0.2, 0.03, 0.03, 0.03, 0.4]
    )
    assert drawn["convergence"].axes[0].lines[0].get_xydata().tolist() == [[1, 1.5], [2, 0.75]]
    _, by_di, by_worst = drawn["tradeoff"].axes
    fronts = [next(line for line in axes.lines if line.get_label() == "Pareto front") for axes in (by_di, by_worst)]
    assert fronts[0].get_xydata() == pytest.approx(np.array([[0.015, 0.71], [0.1, 0.75]]))
    assert fronts[1].get_xydata() == pytest.approx(np.array([[0.65, 0.75], [0.695, 0.71]]))


def test_a_row_whose_name_begins_with_an_underscore_is_in_the_legend(results):
    figure = grid_figures.convergence_figure(replace(results, curves=results.curves.assign(label="_mine")))
    assert [text.get_text().strip() for text in figure.legends[0].get_texts()] == ["_mine"]


def test_saved_files_keep_names_as_text_and_no_figure_outlives_its_results(results, tmp_path):
    save_grid(results, tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == set(GRID_FILES)
    latex = (tmp_path / "tables.tex").read_text()
    assert r"=SUM(A1) \textbar{} \$x\_\{1 \& 50\%" in latex
    assert r"\caption{Test: by race (simulated data)." in latex and r"0.650 $\pm$ 0.071" in latex
    assert "### Test: by race (simulated data)" in (tmp_path / "tables.md").read_text()
    assert "\n'=SUM(A1)" in (tmp_path / "scores.csv").read_text()
    (tmp_path / "notes.txt").write_text("mine")
    save_grid(replace(results, scores=score_frame([]), curves=results.curves[:0], simulated=False), tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {*TABLE_FILES, "notes.txt"}
    assert "simulated" not in (tmp_path / "tables.md").read_text()
