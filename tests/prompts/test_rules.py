"""The rule-based generator: what it redraws, what it must leave alone, and its grammar."""

import re

import pytest

from fairdomain_hf.data.simulator import Cohort
from fairdomain_hf.errors import InputError
from fairdomain_hf.prompts.demographics import Demographics
from fairdomain_hf.prompts.generators import rules
from fairdomain_hf.prompts.guard import MeaningGuard
from fairdomain_hf.prompts.synonyms import Synonyms, read_synonyms

SYNONYMS = Synonyms()


def rewrites(prompt, rate=1.0, synonyms=SYNONYMS, count=40):
    return {rules(synonyms, rate)(prompt, seed) for seed in range(count)}


def test_every_attribute_is_redrawn_with_its_article():
    found = rewrites("A 75-year-old White, non-Hispanic, Spanish-speaking woman has a cough.", count=200)
    form = r"(An?) (\d+)-year-old (\w+), ([\w-]+), (\w+)-speaking (\w+) has a cough\."
    articles, ages, races, ethnicities, languages, nouns = zip(
        *(re.fullmatch(form, text).groups() for text in found), strict=True
    )
    assert [article == "An" for article in articles] == [age.startswith("8") for age in ages]
    assert (min(ages), max(ages)) == ("55", "89")
    assert set(races) == {"Asian", "Black", "White"}
    assert set(ethnicities) == {"Hispanic", "non-Hispanic"}
    assert len(set(languages)) > 2
    assert set(nouns) == {"woman", "man"}


@pytest.mark.parametrize(
    "pair",
    [
        (
            "This woman lost her glasses. We spoke to her. She drove herself.",
            "This man lost his glasses. We spoke to him. He drove himself.",
        ),
        ("His cough is worse, and we gave him a mask.", "Her cough is worse, and we gave her a mask."),
        ("A man with a block of the bundle of His.", "A woman with a block of the bundle of His."),
        ("Sex: F. Cough.", "Sex: M. Cough."),
    ],
)
def test_pronouns_follow_the_sex(pair):
    assert rewrites(pair[0], rate=0) == rewrites(pair[1], rate=0) == set(pair)


@pytest.mark.parametrize(
    "note",
    [
        "A pregnant woman, 30 weeks along. She has a cough.",
        "A 31-year-old woman, G2P1, has a cough.",
        "A 70-year-old man with prostate cancer.",
        "A 34-year-old woman, 12 weeks along.",
        "A 28-year-old woman, EGA 22 wks.",
        "A woman on the pill.",
        "A man with Gleason 7 disease.",
        "A woman after a mastectomy. Her scar has healed.",
        "A woman whose husband smokes. He has a cough.",
        "A man, 45 years of smoking, whose mother had glaucoma at age 50.",
        "Her 80-year-old mother is blind.",
        "Contact with a 60-year-old man who had a cough.",
        "A male nurse took the swab.",
        "Mrs Jones is a 56-year-old woman. She has a cough.",
        "We gave her drops.",
        "We treated her empirically.",
        "Black sputum and white patches after a stay in a Chinese city.",
        "A 2-year-old scar, and a cough for 40 years.",
        "An 18-month-old cataract.",
    ],
)
def test_bound_facts_and_other_people_are_left_alone(note):
    assert rewrites(note, rate=0) == {note}


@pytest.mark.parametrize(
    ("note", "kept"),
    [
        ("A 6-year-old boy has a cough.", "6-year-old"),
        ("A 66-year-old man with a 40 pack-year history.", "66-year-old"),
        ("An elderly 85-year-old man.", "85-year-old"),
        ("A 70-year-old man with age-related macular degeneration.", "70-year-old"),
        ("A 30-year-old Black man with sickle cell disease.", "Black"),
        ("A 30-year-old Asian Chinese man.", "Asian Chinese"),
        ("A 50-year-old White man has a normal white cell count.", "normal white cell count"),
        ("A 50-year-old man has coughed for 5 days.", "5 days"),
    ],
)
def test_a_fact_keeps_its_attribute_while_the_others_change(note, kept):
    found = rewrites(note, rate=0)
    assert len(found) > 1
    assert all(kept in text for text in found)


@pytest.mark.parametrize(
    "note",
    [
        "Ocular hypertension, hay fever and diabetes insipidus.",
        "In the apical segment the wall is thick.",
        "A herniated disc, and a rim of fluid.",
        "The eye stings after a cup of tea.",
        "Chalazion of the RUL.",
        "Loss of smell and taste. Loss of vision or hearing.",
        "He is consistent with his drops.",
        "The case was presented to the board, and a nodule was demonstrated.",
        "Diffuse large B-cell lymphoma. Normal range of motion.",
        "He denies having fallen and denies a history of falls.",
        "C-reactive protein (CRP) of 4.",
        "A stay in ICU.",
        "Carcinoma in situ, and a lung adenocarcinoma in situ.",
        "Chest pain. ETT was positive.",
        "Chest pain on exertion, for ETT.",
    ],
)
def test_a_word_in_another_sense_is_not_replaced(note):
    assert {text for text in rewrites(note) if "She" not in text} == {note}


def test_a_replacement_takes_its_capital_and_its_article():
    assert rewrites("Fever with a nasogastric tube.") == {"Pyrexia with an NG tube."}
    assert rewrites("Clear lungs. ETT in situ.") == {
        f"Clear lungs. {name} tube in place." for name in ("ET", "Endotracheal")
    }
    assert rewrites("In the Emergency Department.") == {"In the Emergency Room."}
    assert {"AN 80 YEAR OLD ASIAN MAN.", "A 70 YEAR OLD BLACK WOMAN."} <= rewrites(
        "AN 89 YEAR OLD WHITE MAN.", count=900
    )
    assert rewrites("Influenza A C-reactive protein") == {"Influenza A CRP"}


@pytest.mark.parametrize("structure", ["cup", "rim", "disc"])
def test_an_instruction_is_reworded_and_keeps_its_structure(structure):
    found = rewrites(f"Please segment the optic {structure} in this image of the left eye.", rate=0.7)
    assert {text.split()[1] for text in found} >= {"segment", "outline", "delineate"}
    for text in found:
        assert re.findall("cup|rim|disc|left|right", text.replace("nerve head", "disc")) == [structure, "left"]


def test_rewrites_of_simulated_notes_keep_their_facts():
    guard, cohort = MeaningGuard(SYNONYMS), Cohort(seed=3)
    facts = re.compile(r"\b(?:left|right|inferior|superior|enlarged|small|mild|\d+(?= mm))\b")
    for patient in map(cohort.patient, range(30)):
        for note in (patient.note, patient.summary):
            for text in rewrites(note, rate=0.7, count=4):
                assert facts.findall(text) == facts.findall(note)
                assert not re.search(r"\ba [aeio]|\ban [^aeiou]|optic optic", text)
                assert guard.objection(note, text) == "", text


@pytest.mark.parametrize(
    ("note", "neutral"),
    [
        ("An 81-year-old Asian woman fell. She is well.", "A patient fell. The patient is well."),
        ("Black male, age 60. White cell count 7.", "Patient. White cell count 7."),
        ("A sixty-two-year-old male patient fell.", "A patient fell."),
        ("56 yo F with a cough.", "patient with a cough."),
    ],
)
def test_neutralising_drops_the_patients_demographics_only(note, neutral):
    assert Demographics(note).neutral().lower() == neutral.lower()


def test_a_users_synonyms_extend_the_table_and_the_guard(tmp_path):
    (tmp_path / "own.csv").write_text("Term;Synonym\nHaemoptysis;bloody sputum\nraised temperature;fever\n")
    own = Synonyms(read_synonyms(tmp_path / "own.csv"))
    assert rewrites("Has haemoptysis and fever.", synonyms=own) == {
        "Has bloody sputum and pyrexia.",
        "Has bloody sputum and raised temperature.",
    }
    assert MeaningGuard(own).objection("Has haemoptysis.", "Has bloody sputum.") == ""
    assert MeaningGuard(SYNONYMS).objection("Has haemoptysis.", "Has bloody sputum.")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\nx,y\n", "needs the columns term and synonym"),
        ('term,synonym\nx,"y, z"\n', "row 2"),
        ("term,synonym\nx,\n", "row 2"),
    ],
)
def test_a_bad_synonym_table_is_refused(tmp_path, content, message):
    (tmp_path / "own.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        read_synonyms(tmp_path / "own.csv")
