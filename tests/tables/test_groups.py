import pandas as pd
import pytest

from fairdomain_hf import InputError
from fairdomain_hf.tables.groups import assign_groups, group_name, group_of, parse_bins, parse_names


def test_spellings_of_one_group():
    assert {group_name(name) for name in ["White", "white", "White ", "White.", "\u00a0WHITE"]} == {"white"}
    assert group_name("Ma\u0304ori") == group_name("Māori")
    assert group_name(1.0) == group_name("1") == "1"


@pytest.mark.parametrize("value", ["", " Unknown", "N/A", "na", float("nan"), None, pd.NA, -1, "-1.0", "-1,00", "NULL"])
def test_unknown_values(value):
    assert group_name(value) is None


@pytest.mark.parametrize(
    ("age", "band"), [(59.9, "under 60"), ("59,5", "under 60"), (60, "60+"), ("90+", "60+"), (">89", "60+"), ("", None)]
)
def test_age_is_cut_at_60(age, band):
    assert group_of("age", age) == band


def test_other_bins_and_their_own_names():
    bins = parse_bins(["Age=60,40"])
    bands = [group_of("age", age, bins) for age in (39, 40, 61)]
    assert bands == ["under 40", "40 to under 60", "60+"]
    assert [group_of("age", band, bins) for band in bands] == bands


def test_an_intersection_is_unknown_if_a_part_is():
    frame = pd.DataFrame({"race": ["Black", "", "White"], "age": [70, 70, None]})
    (attribute,) = parse_names(" Race * AGE ")
    assert list(assign_groups(frame, attribute)) == ["black & 60+", None, None]


@pytest.mark.parametrize("age", ["old", "50+", "inf"])
def test_an_age_that_fits_no_band_names_its_row(age):
    with pytest.raises(InputError, match=r"row 3: .*not a number"):
        assign_groups(pd.DataFrame({"age": ["1", age]}, index=[2, 3]), "age")


def test_thousands_in_a_banded_column_are_not_taken_for_decimals():
    with pytest.raises(InputError, match=r"row 1: income is '50,000', which may hold decimals or thousands"):
        assign_groups(pd.DataFrame({"income": ["900", "50,000"]}), "income", {"income": [30000]})
    assert list(assign_groups(pd.DataFrame({"age": ["59,125", "60,5"]}), "age")) == ["under 60", "60+"]
