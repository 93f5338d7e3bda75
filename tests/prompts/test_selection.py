"""The filter, the ranking, the bounded loop and the cache."""

import stat
from dataclasses import replace

import pytest

from fairdomain_hf.data.simulator import Cohort
from fairdomain_hf.errors import InputError
from fairdomain_hf.prompts import Candidate, SRCPSettings, candidates, counterfactuals, describe_yield
from fairdomain_hf.prompts.candidate import ranked
from fairdomain_hf.prompts.text import jaccard_distance, tokens

NOTES = [Cohort().patient(index).note for index in range(10)]
TEN_WORDS = "aa bb cc dd ee ff gg hh ii jj"


def in_turn(*texts):
    remaining = iter(texts)
    return lambda prompt, seed: next(remaining, prompt)


def test_the_papers_worked_example():
    pairs = [(0.4720, 0.9224), (0.4905, 0.9186), (0.4831, 0.9212), (0.3810, 0.9194), (0.3750, 0.9163)]
    five = [Candidate(str(number), *pair) for number, pair in enumerate(pairs, 1)]
    assert [one.score(0.6) for one in five] == pytest.approx([0.6522, 0.6617, 0.6583, 0.5964, 0.5915], abs=5e-5)
    for weight in (0.4, 0.6):
        assert [one.text for one in ranked(five, weight)[:3]] == ["2", "3", "1"]


def test_the_distance_is_between_sets_of_words_and_whole_numbers():
    assert tokens("Cup-to-disc 0.7, IOP 21mmHg.") == ["cup", "to", "disc", "0.7", "iop", "21", "mmhg"]
    assert jaccard_distance("The cup, the rim", "the RIM and disc") == 3 / 5
    assert jaccard_distance("", "...") == 0


def test_the_band_and_the_threshold_include_their_ends_and_only_survivors_are_embedded(encoder):
    close, low, middle, high, far = (TEN_WORDS[: 3 * kept - 1] for kept in (8, 7, 6, 5, 4))
    encoder.cosines = {low: 0.9, middle: 0.8999}
    tried = candidates([TEN_WORDS], SRCPSettings(), in_turn(close, low, low.upper(), "", middle, high, far))[0]
    assert [(one.text, one.distance, one.rejection) for one in tried] == [
        (close, 0.2, "distance below 0.3"),
        (low, 0.3, ""),
        (middle, 0.4, "similarity below 0.9"),
        (high, 0.5, ""),
        (far, 0.6, "distance above 0.5"),
    ]
    assert encoder.batches == [[TEN_WORDS, low, middle, high]]


@pytest.mark.parametrize(("weight", "kept"), [(0.4, [5, 7]), (0.1, [7, 5])])
def test_the_best_k_of_the_first_m_are_kept(encoder, weight, kept):
    texts = {count: TEN_WORDS[: 3 * count - 1] for count in (7, 6, 5)}
    # Scores at weight 0.4: .72, .70, .77. At 0.1: .93, .85, .905. The fourth would beat them all.
    encoder.cosines = {texts[6]: 0.9, texts[5]: 0.95}
    settings = SRCPSettings(candidate_count=3, counterfactual_count=2, diversity_weight=weight)
    generator = in_turn(*texts.values(), "ff gg hh ii jj")
    assert counterfactuals([TEN_WORDS], settings, generator) == [[texts[count] for count in kept]]


def test_a_generator_that_only_echoes_ends_with_nothing(encoder):
    seeds = []

    def echo(prompt, seed):
        seeds.append(seed)
        return prompt

    assert counterfactuals([NOTES[0], "", NOTES[0]], SRCPSettings(), echo) == [[], [], []]
    assert len(seeds) == len(set(seeds)) == 50
    assert encoder.batches == []


def test_only_the_guard_stops_a_changed_side():
    prompt = "The chest radiograph shows a small effusion at the base of the left lung."
    flipped = "The chest radiograph reveals a small effusion in the base of the right lung."
    [[rejected]] = candidates([prompt], SRCPSettings(), in_turn(flipped))
    assert rejected.rejection == "changes a side: left lung, right lung"
    assert counterfactuals([prompt], SRCPSettings(meaning_guard=False), in_turn(flipped)) == [[flipped]]


def test_demographics_count_in_the_distance_but_not_in_the_cosine():
    prompt, swapped = (
        "A 25-year-old Asian woman has a cough and fever.",
        "An 80-year-old Black man has a cough and fever.",
    )
    [[neutral]] = candidates([prompt], SRCPSettings(max_distance=1), in_turn(swapped))
    [[raw]] = candidates([prompt], SRCPSettings(max_distance=1, neutralise=False), in_turn(swapped))
    assert neutral.distance == raw.distance == 7 / 14
    assert neutral.similarity == 1
    assert raw.similarity < 0.9


def test_most_simulated_notes_and_an_instruction_get_three_counterfactuals():
    instruction = "Please segment the optic cup in this image of the left eye."
    *of_notes, of_instruction = counterfactuals([*NOTES, instruction], SRCPSettings())
    assert sum(len(set(found)) == 3 for found in of_notes) >= 8
    assert len(of_instruction) == 3


def test_a_result_follows_from_the_prompt_and_the_seed_alone(encoder, cache, monkeypatch):
    together = counterfactuals(NOTES[:3], SRCPSettings())
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", cache / "empty")
    assert counterfactuals([NOTES[2]], SRCPSettings()) == together[2:]
    assert counterfactuals([NOTES[2]], SRCPSettings(srcp_seed=1)) != together[2:]


def test_the_cache_is_private_and_follows_the_settings_and_the_tables(encoder, cache, tmp_path):
    def is_cached(settings):
        encoder.batches.clear()
        counterfactuals(NOTES[:1], settings)
        return not encoder.batches

    synonyms, findings = tmp_path / "synonyms.csv", tmp_path / "findings.csv"
    synonyms.write_text("term,synonym\nmild,slight\n")
    findings.write_text("finding\nnotch\n")
    settings = SRCPSettings(synonyms=synonyms, findings=findings)
    first = counterfactuals(NOTES[:1], settings)
    assert is_cached(settings)
    assert counterfactuals(NOTES[:1], settings) == first
    assert is_cached(replace(settings, counterfactual_count=2))
    assert not is_cached(replace(settings, min_similarity=0.8))
    synonyms.write_text("term,synonym\nmild,minor\n")
    assert not is_cached(settings)
    findings.write_text("finding\npit\n")
    assert not is_cached(settings)
    assert {stat.S_IMODE(path.stat().st_mode) for path in cache.rglob("*")} == {0o700, 0o600}

    for file in cache.rglob("*.json"):
        file.write_text("[{")
    assert not is_cached(settings)
    assert is_cached(settings)


def test_the_yield_is_counted():
    line = describe_yield([["a", "b", "c"], ["a"], [], []], SRCPSettings())
    assert line == "SRCP: 1 of 4 prompts (25%) have 3 counterfactuals, 1 have fewer, and 2 have none."


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"min_distance": 0.6}, "above --max-distance"),
        ({"counterfactual_count": 6}, "above --candidate-count"),
        ({"min_similarity": 90}, "from -1 to 1"),
        ({"generator_model": "gpt-4o"}, "URL as --generator"),
        ({"generator": "http://me:secret@127.0.0.1/v1"}, "environment variable"),
        ({"generator": "http://127.0.0.1/v1?key=secret"}, "environment variable"),
    ],
)
def test_bad_settings_are_refused(given, message):
    with pytest.raises(InputError, match=message) as refusal:
        SRCPSettings(**given)
    assert "secret" not in str(refusal.value)
