"""Everyday wording, completed fragments, and the search for the distance band."""

import re

import pytest

from fairdomain_hf.data.simulator import Cohort
from fairdomain_hf.prompts import SRCPSettings, fragments
from fairdomain_hf.prompts.generators import rules
from fairdomain_hf.prompts.guard import MeaningGuard
from fairdomain_hf.prompts.plain_table import PLAIN_TABLE
from fairdomain_hf.prompts.rephrasing import Rephraser
from fairdomain_hf.prompts.synonyms import Synonyms
from fairdomain_hf.prompts.text import apply_edits, jaccard_distance

CLINICAL, PLAIN = Synonyms(), Synonyms(table=PLAIN_TABLE)


def completed(note):
    return {fragments.join(apply_edits(note, way)) for ways in fragments.completions(note) for way in ways}


def reworded(note):
    return {apply_edits(note, way) for ways in PLAIN.choices(note) for way in ways}


@pytest.mark.parametrize(
    ("note", "some"),
    [
        ("No pleural effusion.", {"There is no pleural effusion.", "No pleural effusion is present."}),
        ("Small nodules in the left lung.", {"There are small nodules present in the left lung."}),
        ("Left atelectasis", {"There is left atelectasis", "Left atelectasis is evident"}),
        ("COVID-19 pneumonia.", {"There is COVID-19 pneumonia."}),
        ("NO EFFUSION.", {"THERE IS NO EFFUSION."}),
    ],
)
def test_a_fragment_gets_a_verb_of_its_number(note, some):
    assert some <= completed(note)


@pytest.mark.parametrize(
    "note",
    [
        "Pneumonia?",
        "Query pneumonia.",
        "Rule out pneumothorax.",
        "Pneumothorax unlikely.",
        "Fever and cough denied.",
        "Effusion on the left has resolved.",
        "Opacity at the base obscures the heart.",
        "Family history: diabetes. Glaucoma.",
        "Differential: oedema. Pneumonia.",
        "Segment the lesion.",
    ],
)
def test_a_question_an_order_or_a_relatives_illness_is_not_made_a_finding(note):
    assert completed(note) == set()


@pytest.mark.parametrize(
    ("note", "rewrite"),
    [
        ("Cough for 5 days.", "Cough for five days."),
        ("A four-day illness.", "A 4-day illness."),
        ("Opacity in the left lower lobe.", "Opacity within the left lower lobe."),
        ("He has fever and cough.", "He has fever as well as cough."),
        ("Patient was well.", "The patient was well."),
    ],
)
def test_everyday_words_are_replaced(note, rewrite):
    assert rewrite in reworded(note)


@pytest.mark.parametrize(
    "note",
    [
        "He has no fever and cough.",
        "He had fever and was admitted.",
        "Ill 1.5 days, or 2 to 3 days, or twenty one days.",
        "He was seen.",
        "She is due to have an operation.",
        "It was referred to as a cyst.",
        "An increase in the left lung.",
        "Surgery was considered.",
    ],
)
def test_everyday_words_in_another_sense_stay(note):
    assert reworded(note) == set()


def test_a_report_that_synonyms_alone_leave_too_close_reaches_the_band():
    note = "Patchy consolidation in the left lower zone. No pleural effusion. Areas of scarring in the right lung."
    assert max(jaccard_distance(note, rules(CLINICAL, 1)(note, seed)) for seed in range(10)) < 0.3
    rewrites = [Rephraser(CLINICAL, SRCPSettings())(note, seed) for seed in range(10)]
    assert sum(0.3 <= jaccard_distance(note, text) <= 0.5 for text in rewrites) >= 8


@pytest.mark.parametrize(("low", "high"), [(0.1, 0.3), (0.3, 0.5)])
def test_rewrites_keep_their_facts_and_follow_the_band(low, high):
    rewrite, guard = Rephraser(CLINICAL, SRCPSettings(min_distance=low, max_distance=high)), MeaningGuard(CLINICAL)
    facts = re.compile(r"\b(?:left|right|inferior|superior|enlarged|small|mild|\d+(?= mm))\b")
    for seed, patient in enumerate(map(Cohort(seed=3).patient, range(30))):
        text = rewrite(patient.note, seed)
        assert facts.findall(text) == facts.findall(patient.note)
        assert guard.objection(patient.note, text) == ""
        assert low <= jaccard_distance(patient.note, text) <= high
