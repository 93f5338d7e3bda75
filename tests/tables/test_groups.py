import pandas as pd
import pytest

from fairdomain_hf import InputError
from fairdomain_hf.tables.flags import parse_bins, parse_names
from fairdomain_hf.tables.groups import assign_groups, bins_behind, group_name, group_of, match_group


def test_spellings_of_one_group():
    assert {group_name(name) for name in ["White", "white", "White ", "White.", "\u00a0WHITE"]} == {"white"}
    assert group_name("Ma\u0304ori") == group_name("Māori")
    assert group_name(1.0) == group_name("1") == "1"


@pytest.mark.parametrize("value", ["", " Unknown", "N/A", "na", float("nan"), None, pd.NA, -1, "-1.0", "-1,00", "NULL"])
def test_unknown_values(value):
    assert group_name(value) is None


@pytest.mark.parametrize(
    ("age", "band"),
    [
        (59.9, "under 60"),
        ("59,5", "under 60"),
        (60, "60+"),
        ("90+", "60+"),
        (">89", "60+"),
        ("<1", "under 60"),
        ("", None),
    ],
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


@pytest.mark.parametrize("age", ["old", "50+", "<70", "inf"])
def test_an_age_that_fits_no_band_names_its_row(age):
    with pytest.raises(InputError, match=r"row 3: .*not a number"):
        assign_groups(pd.DataFrame({"age": ["1", age]}, index=[2, 3]), "age")


def test_thousands_in_a_banded_column_are_not_taken_for_decimals():
    with pytest.raises(InputError, match=r"row 1: income is '50,000', which may hold decimals or thousands"):
        assign_groups(pd.DataFrame({"income": ["900", "50,000"]}), "income", {"income": [30000]})
    assert list(assign_groups(pd.DataFrame({"age": ["59,125", "60,5"]}), "age")) == ["under 60", "60+"]


def groups(column, values, bins=None):
    return list(assign_groups(pd.DataFrame({column: values}), column, bins))


@pytest.mark.parametrize(
    "value",
    [
        *("UNABLE TO OBTAIN", "Patient declined to answer", "PATIENT_REFUSED", "Declined/Unknown", "Prefer not to say"),
        *("UNKNOWN/NOT SPECIFIED", "Not Recorded", "not stated", "Unspecified", "Chose not to disclose", "(missing)"),
        *("Unknown - Not Reported", "Asked but unknown", "UNK", "?", "--", "None", "Does not wish to disclose"),
        *("Race and Ethnicity Unknown", "UNKNOWN (DEFAULT)", "Unknown/Invalid", "I prefer not to answer", "#DIV/0!"),
        *("Pt. refused", "Z - Not stated", "99 Not known", "Not stated/inadequately described", "Don\u2019t know"),
        *("No matching concept", "not allowed to collect", "Unable to be obtained", "Unknown (Patient Refused)"),
        *("Prefer not to self-describe", "Decline to self-identify", "No Race Recorded", "PreferNotToSay", "N/A - UNK"),
        *("Patient chose not to answer this question", "Ethnic group not given - patient refused", "Opted out", "n.a."),
        *("Cannot be determined", "Not disclosed by patient", "No response", "NotRecorded", "Declined to answer"),
    ],
)
def test_ways_of_saying_that_a_value_was_not_recorded(value):
    assert groups("race", ["White", value]) == ["white", None]


def test_real_values_that_look_like_those():
    values = ["none", "u", "no", "other", "not hispanic or latino", "unmarried", "uninsured", "+", "-", "-" * 99 + "x"]
    values += ["not given", "not identified", "no response", "unable to walk", "missing tooth", "none known"]
    values += ["no fracture reported", "2 - no", "a-"]
    assert groups("status", values) == values
    values = ["asian - not specified", "other/unknown", "hispanic, race unknown", "unknown 2", "不詳 unknown"]
    assert groups("race", values) == values


def test_a_site_named_na_is_a_group_of_the_domains():
    assert groups("domain", ["NA", "EU", ""]) == ["na", "eu", None]


def test_short_and_long_names_are_one_group_and_clean_names_stay():
    assert groups("sex", ["F", "female", "Woman", "M", "Man", "U"]) == ["female"] * 3 + ["man"] * 2 + [None]
    assert groups("gender", ["F", "M"]) == ["f", "m"]
    assert groups("smoker", ["Y", "yes", "N"]) == ["yes", "yes", "n"]
    spelled = groups(
        "ethnicity", ["Non-Hispanic", "NOT HISPANIC OR LATINO", "non_hispanic", "Hispanic", "Hispanic/Latino"]
    )
    assert pd.factorize(pd.Series(spelled))[0].tolist() == [0, 0, 0, 1, 1]


def test_a_value_finds_the_group_that_a_model_knows():
    assert match_group("sex", "Female", ["f", "m"]) == "f" and match_group("sex", "F", ["female"]) == "female"
    assert match_group("sex", "F", ["f", "female"]) == "f"
    assert match_group("race", "Declined", ["declined"]) == "declined" and match_group("race", "Declined", []) is None


def test_minus_one_is_a_number_only_among_negative_numbers():
    assert groups("refraction", [-2.5, -1, 3], {"refraction": [1]}) == ["under 1", "under 1", "1+"]
    assert groups("refraction", [-1, 3], {"refraction": [0]}) == ["under 0", "0+"]
    assert groups("grade", [-2, -1, 0]) == ["-2", "-1", "0"]
    assert groups("bmi", [-1, 22, -999], {"bmi": [25]}) == [None, "under 25", None]
    assert groups("race", [-1, 0, 1, -9]) == [None, "0", "1", None]


def test_ages_with_units_and_impossible_ages():
    ages = ["058Y", "072M", "720M", "012W", "003D", "61 years", "60 yrs old", "90 or older", "999", "-5", "414Y", "0"]
    young, old = "under 60", "60+"
    assert groups("age", ages) == [young, young, old, young, young, old, old, old, None, None, None, young]
    assert groups("patient age", ["058Y", "300"], {"patient age": [50]}) == ["50+", None]


@pytest.mark.parametrize("ages", [[1950, 1981], list(range(0, 216, 6))], ids=["birth years", "months"])
def test_ages_in_another_unit_are_refused_unless_they_are_cut_in_it(ages):
    with pytest.raises(InputError, match="ages are above 125"):
        groups("age", ages)
    assert None not in groups("age", ages, {"age": [144]})


def test_flags_are_read_alike_from_text_and_python():
    bins = {"age": [40.0, 60.0], "bmi": [25.0]}
    assert parse_bins("Age=60,40;bmi=25") == parse_bins({"age": "40,60", "BMI": 25}) == parse_bins(bins) == bins
    with pytest.raises(InputError, match="Cannot read --bins"):
        parse_bins("age=nan")


@pytest.mark.parametrize(
    "header",
    ["patient age", "patientage", "patient's age", "age (years)", "age_yrs", "ageatscan", "age_approx", "anchor_age"],
)
def test_an_age_under_another_name_is_cut_at_60(header):
    assert assign_groups(pd.DataFrame({header: ["59", "060Y", "-1"]}), header).tolist() == ["under 60", "60+", None]
    assert assign_groups(pd.DataFrame({header: ["20-39", "80+"]}), header).tolist() == ["20-39", "80+"]
    assert match_group(header, 65, ["under 60", "60+"]) == "60+"
    assert bins_behind({f"sex*{header}": ["f & under 60", "f & 60+"]}, None) == {header: [60]}
    stored = {header: ["60", "65"]}  # a model that was trained on the plain values
    assert match_group(header, 65, stored[header], bins_behind(stored, {})) == "65"


@pytest.mark.parametrize("header", ["age_group", "age_months", "age_at_scan_days", "gestational age", "stage", "age2"])
def test_other_columns_are_not_cut(header):
    assert assign_groups(pd.DataFrame({header: [1, 70]}), header).tolist() == ["1", "70"]
