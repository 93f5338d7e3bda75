"""The meaning guard, on rewrites such as a language model might write."""

import pytest

from fairdomain_hf.prompts.guard import MeaningGuard, read_findings
from fairdomain_hf.prompts.synonyms import Synonyms

GUARD = MeaningGuard(Synonyms())


@pytest.mark.parametrize(
    ("prompt", "rewrite", "changed"),
    [
        ("There is no glaucoma.", "There is glaucoma.", "negation"),
        ("Effusion but no pneumothorax.", "Pneumothorax but no effusion.", "negation"),
        ("Glaucoma isn't seen.", "Glaucoma is seen.", "negation"),
        ("Effusion is absent; pneumonia is present.", "Effusion is present; pneumonia is absent.", "negation"),
        ("She denies eye pain.", "She reports eye pain.", "negation"),
        ("A non-smoker with a cough.", "A smoker with a cough.", "negation"),
        ("No fever or cough.", "No fever. Cough.", "negation"),
        ("The left eye is red.", "The right eye is red.", "side"),
        ("Notch OD.", "Notch OS.", "side"),
        ("Opacities in both lungs.", "Opacities in the lungs.", "side"),
        ("Left effusion and right pneumothorax.", "Right effusion and left pneumothorax.", "side"),
        (
            "A mass in the left lung, a cyst in the right lung.",
            "A mass in the right lung, a cyst in the left lung.",
            "together",
        ),
        ("Opacity in the upper lobe.", "Opacity in the lower lobe.", "position"),
        ("Thinning of the inferior rim.", "Thinning of the superior rim.", "position"),
        ("Cup-to-disc ratio 0.7.", "Cup-to-disc ratio 0.3.", "measurement"),
        ("A 5 mm nodule.", "A 5 cm nodule.", "measurement"),
        ("Saturation >90%.", "Saturation <90%.", "measurement"),
        ("Refraction -2.5.", "Refraction +2.5.", "measurement"),
        ("Cough for five days.", "Cough for five weeks.", "measurement"),
        ("Sodium 140, chloride 100.", "Sodium 100, chloride 140.", "measurement"),
        ("A 60-year-old man, ill for 20 years.", "A 60-year-old man, ill for 30 years.", "measurement"),
        ("Her mother is 80 years old.", "Her mother is 60 years old.", "measurement"),
        ("A mild cataract.", "A severe cataract.", "severity"),
        ("The opacity has increased.", "The opacity has decreased.", "severity"),
        ("Glaucoma is likely.", "Glaucoma is possible.", "severity"),
        ("A left effusion.", "A left pneumothorax.", "finding"),
        ("Known sarcoidosis.", "Known amyloidosis.", "finding"),
        ("Ground-glass opacity.", "Opacity.", "finding"),
        ("Segment the optic cup.", "Outline the optic disc.", "structure"),
        ("Segment the rim and the cup.", "Segment the rim.", "structure"),
        ("Segment the lungs.", "Segment the heart.", "structure"),
        ("Her sister has glaucoma.", "Her brother has glaucoma.", "person"),
        ("A stay in a Chinese city.", "A stay in a Korean city.", "origin"),
        ("A 30-year-old pregnant woman.", "A 30-year-old pregnant man.", "sex"),
        ("A man with prostate cancer.", "A woman with prostate cancer.", "sex"),
        ("A pregnant woman. The husband says he smokes.", "A pregnant man. The husband says she smokes.", "sex"),
        ("A 60-year-old man.", "A 60-year-old postmenopausal man.", "sex-bound"),
        ("A man with a cough. He smokes.", "A woman with a cough. He smokes.", "sex"),
        ("A 30-year-old pregnant woman.", "A 70-year-old pregnant woman.", "age"),
        ("A 60-year-old man with a cough.", "A 6-year-old man with a cough.", "child"),
        ("A Black man with sickle cell disease.", "A White man with sickle cell disease.", "race"),
    ],
)
def test_a_changed_fact_is_rejected_either_way(prompt, rewrite, changed):
    assert changed in GUARD.objection(prompt, rewrite)
    assert GUARD.objection(rewrite, prompt)


@pytest.mark.parametrize(
    ("prompt", "rewrite"),
    [
        ("There is no evidence of glaucoma.", "Glaucoma is not seen."),
        ("No fever or cough.", "No pyrexia and no cough."),
        ("The left eye has a small cup.", "The cup is small in the left eye."),
        ("Cough for 5 days. IOP 21 mmHg.", "A five-day cough. Intraocular pressure is 21 mm Hg."),
        ("Chest X-ray shows opacity in the RLL.", "There is right lower lobe opacity on the chest radiograph."),
        ("A 64-year-old White man has dyspnoea.", "The patient, a 45-year-old Asian female, has shortness of breath."),
        ("A 30-year-old pregnant White woman.", "A 30-year-old pregnant Black woman."),
        ("Segment the cup.", "Please draw around the optic cup."),
    ],
)
def test_a_faithful_rewrite_passes(prompt, rewrite):
    assert GUARD.objection(prompt, rewrite) == ""


def test_a_users_findings_are_watched(tmp_path):
    (tmp_path / "own.csv").write_text('Finding\nTree-in-bud\n"halo sign, honeycombing"\n')
    own = MeaningGuard(Synonyms(), read_findings(tmp_path / "own.csv"))
    assert GUARD.objection("Tree-in-bud pattern.", "Mosaic pattern.") == ""
    assert own.objection("Tree-in-bud pattern.", "Mosaic pattern.") == "changes a finding: tree in bud"
    assert "negation" in own.objection("No cough or honeycombing.", "No cough. Honeycombing.")
