"""What commit 284161c stored still opens and gives what it gave. See tests/fixtures/format-2-work/README.md."""

import json
import zipfile

import pytest

from tests.stored.uses import STORED, USES, open_copy

# Another processor sums float32 in another order, and each step of training carries that further.
TOLERANCE, TRAINING_TOLERANCE = 1e-4, 2e-3
PIXELS_NEAR_A_TIE = 0.002


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    open_copy(folder)
    return folder


def differences(found, expected, tolerance, place=""):
    """Where `found` departs from `expected`. It may hold keys that were added since."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for key, item in expected.items():
            yield from differences(found.get(key, "(missing)"), item, tolerance, f"{place}/{key}")
    elif isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            yield from differences(*pair, tolerance, f"{place}/{index}")
    elif "/masks/" in place and len(found) == len(expected):
        changed = sum(one != other for one, other in zip(found, expected, strict=True))
        if changed > PIXELS_NEAR_A_TIE * len(expected):
            yield f"{place}: {changed} pixels changed"
    else:
        allowed = pytest.approx(expected, abs=tolerance, rel=tolerance) if isinstance(expected, float) else expected
        if found != allowed:
            yield f"{place}: {found} in place of {expected}"


def allow_shorter_intervals(found, expected):
    """A change in a gap is now bounded more closely. Of the stored comparisons, that moves these two."""
    for key in ("all calibration_error a sex", "all specificity b sex"):
        (low, high), old = found[key]["gap"]["interval"], expected[key]["gap"].pop("interval")
        assert old[0] - TOLERANCE <= low < found[key]["gap"]["change"] < high <= old[1] + TOLERANCE


@pytest.mark.parametrize("name", USES)
def test_it_gives_what_it_gave(name, copy, monkeypatch):
    monkeypatch.chdir(copy)
    expected = json.loads((STORED / "gave" / f"{name}.json").read_text())
    found = json.loads(json.dumps(USES[name]()))
    tolerance = TRAINING_TOLERANCE if name.startswith(("resumed", "recipe")) else TOLERANCE
    if name == "comparison-findings":
        allow_shorter_intervals(found, expected)
    assert list(differences(found, expected, tolerance)) == []


def test_every_recorded_answer_is_checked():
    assert {path.stem for path in (STORED / "gave").iterdir()} == set(USES)


def test_the_comparison_notices_each_kind_of_change():
    expected = {"score": 0.5, "verdict": "disparity", "masks": ["0011"], "rows": [1, 2]}
    assert not list(differences(expected | {"score": 0.50001, "new": 1}, expected, TOLERANCE))
    for change in ({"score": 0.501}, {"score": None}, {"verdict": "degraded"}, {"masks": ["0111"]}, {"rows": [1]}):
        assert len(list(differences(expected | change, expected, TOLERANCE))) == 1
    assert len(list(differences({}, expected, TOLERANCE))) == 4


def test_the_files_are_small_and_name_no_folder_of_their_maker():
    contents = [path.read_bytes() for path in STORED.rglob("*") if path.is_file()]
    assert sum(map(len, contents)) < 1_600_000
    with zipfile.ZipFile(STORED / "inputs.zip") as inputs:
        contents += [inputs.read(name) for name in inputs.namelist()]
    assert not any(folder in content for content in contents for folder in (b"/tmp/", b"/home/", b"/work/"))
