"""Reading a grid: what wins over what, and what is refused."""

import pytest

from fairdomain_hf.errors import InputError
from fairdomain_hf.trainers.grid.definition import read_grid

BUDGET = "budget: {max_steps: 10, per_device_train_batch_size: 6, image_size: 64}\n"
ROWS = "rows:\n  ERM:\n"
ALIASES = "notes:\n  - &n0 [a, a]\n" + "".join(f"  - &n{i + 1} [*n{i}, *n{i}, *n{i}]\n" for i in range(30))


def read(folder, text, preset=None, **given):
    (folder / "grid.yaml").write_text(text)
    return read_grid(folder / "grid.yaml", preset, given)[0]


def test_a_row_wins_over_flags_those_over_settings_and_those_over_the_recipe(tmp_path):
    (tmp_path / "recipe.yaml").write_text(
        "data: recipe\nmodel: recipe\nbackbone: recipe\nprompts: recipe\nfia: recipe\nseed: 7\nattributes: age\n"
        "max_steps: 999\nnum_train_epochs: 5\ngradient_accumulation_steps: 4\n"
    )
    text = "settings: {model: grid, backbone: grid, prompts: grid, fia: null}\n"
    text += "rows:\n  One: {recipe: recipe.yaml, prompts: row}\n"
    (row,) = read(tmp_path, BUDGET + text, backbone="flag", prompts="flag", image_size=32).rows
    budget = {"max_steps": 10, "per_device_train_batch_size": 6, "image_size": 32}
    assert row.training == {"": {"data": "recipe", "model": "grid", "backbone": "flag", "prompts": "row"} | budget}


def test_each_value_is_typed_by_its_setting(tmp_path):
    text = (
        "rows:\n  No:\n    save-strategy: no\n    positive_label: 010\n    fia: [race, age]\n"
        "    bins: {age: [40, 60]}\n"
        "    lr_scheduler_kwargs: {power: 0.9, lr_end: 1e-7, flag: True, name: basic, sizes: [8, 16]}\n"
    )
    (row,) = read(tmp_path, BUDGET + text).rows
    options = row.training[""]
    assert row.name == "No"
    assert [options[name] for name in ("save_strategy", "positive_label", "fia", "bins")] == [
        *("no", "010", ["race", "age"], {"age": [40, 60]})
    ]
    kwargs = {"power": 0.9, "lr_end": 1e-7, "flag": True, "name": "basic", "sizes": [8, 16]}
    assert options["lr_scheduler_kwargs"] == kwargs


def test_parts_and_rows_are_chosen_by_name_and_an_adapted_row_brings_its_start(tmp_path):
    (path := tmp_path / "grid.yaml").write_text(
        BUDGET + "rows:\n  A:\n  B, b:\n  C: {adapts: 'B, b', labels: 5}\n"
        "parts:\n  one: {settings: {data: first}}\n  two: {attributes: age}\n  three: {rows: {D: null}}\n"
    )
    two, one = read_grid(path, given={"parts": "two,one,three", "rows": "C,A"})
    assert (one.rows[0].training[""]["data"], two.attributes) == ("first", ["age"])
    assert [(row.name, row.baselines) for row in one.rows] == [("B, b", ["A"]), ("C", ["B, b"]), ("A", [])]
    assert [(row.name, row.baselines) for row in read_grid(path, given={"rows": "B, b"})[0].rows] == [("B, b", [])]
    with pytest.raises(InputError, match=r"--parts names 'four'\. The parts are: one; two; three"):
        read_grid(path, given={"parts": "one,four"})


def test_inputs_and_the_attribute_are_filled_in_and_a_users_dollar_stays(tmp_path):
    text = (
        "attributes: Race, gender\ninputs: {scans: the scans, site: the target}\ndefaults: {site: new}\n"
        "rows:\n  FIA: {data: $scans, target: $site, environments: $attribute*label}\n"
    )
    (row,) = read(tmp_path, BUDGET + text, scans="C:/$data", backbone="$HOME").rows
    assert [row.training[name]["environments"] for name in ("race", "gender")] == ["race*label", "gender*label"]
    assert [row.training["race"][name] for name in ("data", "target", "backbone")] == ["C:/$data", ["new"], "$HOME"]
    with pytest.raises(InputError, match=r"this grid needs --scans, the scans\.$"):
        read(tmp_path, BUDGET + text)


def test_a_grid_extends_a_shipped_one_and_keeps_its_preset(tmp_path):
    text = "extends: fairdomain-table-2\nbudget: {image_size: 256}\nrows:\n  Mine: {recipe: fairdomain-seg-cbst}\n"
    grid = read(tmp_path, text, data="scans")
    flags = grid.rows[0].training["race"]
    assert [row.name for row in grid.rows] == ["Mine"]
    assert [flags[name] for name in ("method", "max_steps", "image_size")] == ["cbst", 40000, 256]
    small = read(tmp_path, text, "small")
    assert small.name == "grid-small"
    assert small.rows[0].training["race"]["data"].startswith("simulated")
    assert "backbone" in flags.keys() - small.rows[0].training["race"].keys()


def test_the_first_row_is_the_baseline_unless_a_row_names_others(tmp_path):
    grid = read(tmp_path, BUDGET + "rows:\n  A:\n  B:\n  C: {baseline: [A, B]}\n  D: {baseline: null}\n")
    assert [row.baselines for row in grid.rows] == [[], ["A"], ["A", "B"], []]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_grid_saved_on_windows_is_read(tmp_path, encoding):
    (tmp_path / "grid.yaml").write_text(BUDGET + "rows:\n  Müller:\n", encoding, newline="\r\n")
    assert read_grid(tmp_path / "grid.yaml")[0].rows[0].name == "Müller"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BUDGET + "rows:\n  Long: {max-steps: 20}\n", "the row 'Long' sets max_steps, but all cells have one budget"),
        (BUDGET + "rows:\n  Wide: {gradient_accumulation_steps: 2}\n", "all cells have one budget"),
        (BUDGET + "rows:\n  Long: {num_train_epochs: 20}\n", "set max_steps in the budget"),
        (BUDGET + "rows:\n  Lucky: {seed: 20}\n", "List the seeds under `seeds`"),
        (BUDGET + ROWS + "settings: {image_size: 32}\n", "settings sets image_size"),
        (ROWS, "the budget lacks max_steps"),
        (BUDGET, "there are no rows"),
        (BUDGET + ROWS + "  ERM: {method: irm}\n", "'ERM' stands twice"),
        (BUDGET + "rows:\n  FIA: {fia: race,age}\n", "'age' has no value"),
        (BUDGET + "rows:\n  Plain: {back_bone: null}\n", "Did you mean backbone?"),
        (BUDGET + ROWS + "settings: {objectve: null}\n", "Did you mean objective?"),
        (BUDGET + "rows: [erm, irm]\n", "rows must hold `name: value` lines"),
        (BUDGET + ROWS + "seed: [1]\n", "Did you mean seeds?"),
        (BUDGET + ROWS + "seeds: [1, 1]\n", "different numbers"),
        (BUDGET + ROWS + "seeds: [-1]\n", "seeds has '-1'"),
        (BUDGET + ROWS + "seeds: 3\n", "[3]"),
        (BUDGET + ROWS + "resamples: 5\n", "--resamples is 5"),
        (BUDGET + ROWS + "figures: [pie]\n", "there is no figure 'pie'"),
        (BUDGET + ROWS + "tables: [{columns: [best]}]\n", "a table's `columns` has 'best'"),
        (BUDGET + "rows:\n  A: {fia: $attribute}\n", "uses $attribute"),
        (BUDGET + "rows:\n  A: {baseline: B}\n", "has the baseline 'B', which is no row"),
        (BUDGET + "rows:\n  A: {recipe: daformer}\n", "fairdomain-seg-daformer"),
        (BUDGET + "rows:\n  A: {adapts: B}\n  B:\n", "Name a row above it"),
        (BUDGET + ROWS + "parts: {../up: null}\n", "names a folder"),
        (BUDGET + ROWS + f"seeds: {list(range(100))}\nattributes: {list(range(201))}\n", "over 20,000 cells"),
        (ALIASES, "with its aliases written out"),
        ("extends: grid.yaml\n", "extends itself"),
        ("rows:\n\tA: {}\n", "line 2"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_grid_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(InputError, match=r"^grid\.yaml: ") as refusal:
        read(tmp_path, text)
    assert message in str(refusal.value)


def test_an_unknown_grid_or_preset_lists_those_that_exist():
    with pytest.raises(InputError, match="fairvlm-table-9, fairvlm-table-10"):
        read_grid("table-9")
    with pytest.raises(InputError, match="The presets are: small"):
        read_grid("fairvlm-table-9", "tiny")
