"""A simulated visit, written up twice: as a clinic note and as a short summary."""

import numpy as np

from fairdomain_hf.data.simulator.anatomy import Eye

_REASONS = (
    "presents for a routine eye examination",
    "is referred for evaluation of the optic nerve",
    "returns for a follow-up visit",
    "is seen for glaucoma screening",
)
_SYMPTOMS = (
    "denies eye pain",
    "reports mild blurred vision",
    "reports no change in vision",
    "complains of occasional dry eyes",
)
_HISTORIES = (
    "There is no family history of glaucoma.",
    "There is a family history of glaucoma.",
    "Medical history includes hypertension.",
    "Medical history includes diabetes.",
)


def write_notes(attributes: dict[str, str], eye: Eye, stream: np.random.Generator) -> tuple[str, str]:
    reason, symptom, history = (words[stream.integers(len(words))] for words in (_REASONS, _SYMPTOMS, _HISTORIES))
    pressure = round(stream.normal(21 if eye.glaucoma else 16, 2.5))
    age, race, gender = int(float(attributes["age"])), attributes["race"].capitalize(), attributes["gender"]
    person, pronoun = ("woman", "She") if gender == "female" else ("man", "He")
    cup = "a small" if eye.cup_to_disc < 0.45 else "a moderate" if eye.cup_to_disc < 0.65 else "an enlarged"
    if eye.glaucoma:
        rim = f"thinning of the {'inferior' if eye.defect_angle > 0 else 'superior'} rim"
        assessment, verdict = "Findings are consistent with glaucoma.", "Glaucoma is likely."
    else:
        rim = "a healthy rim"
        assessment, verdict = "There is no evidence of glaucoma.", "No glaucoma is seen."
    note = (
        f"This {age}-year-old {race} {person} {reason}. {pronoun} {symptom}. {history} Intraocular pressure is "
        f"{pressure} mmHg. Examination of the {eye.side} optic disc shows {cup} cup with {rim}. {assessment}"
    )
    summary = f"{race} {gender}, age {age}. The {eye.side} eye has {cup} cup and {rim}. IOP {pressure} mmHg. {verdict}"
    return note, summary
