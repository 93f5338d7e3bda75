"""What each variant changed, over the images for which the model was told something else."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairdomain_hf.inference.evaluation.protocols import REWORDED
from fairdomain_hf.inference.scorer import AGREEMENT
from fairdomain_hf.reports.protocols import WORST_REWORDING
from fairdomain_hf.scoring import FORMAT_VERSION, Audit, compare
from fairdomain_hf.scoring.cases import columns_named
from fairdomain_hf.scoring.disclosure import MIN_PATIENTS
from fairdomain_hf.scoring.parts import Record

LEADING_METRICS = ("dice", "auc")


@dataclass(frozen=True)
class Outcome:
    """A variant's audit, which of its cases were `changed`, and the `agreement` of each with the usual prediction."""

    description: str
    audit: Audit
    changed: np.ndarray
    agreement: pd.DataFrame


def summarise_protocols(usual: Audit, outcomes: Mapping[str, Outcome], notes: list[str]) -> Record:
    """The contents of `summary.json`."""
    outcomes = dict(outcomes)
    if rewordings := [outcome for name, outcome in outcomes.items() if name.startswith(REWORDED)]:
        outcomes[WORST_REWORDING] = worst_of(rewordings)
    variants = [
        {"name": name, "description": outcome.description, "results": list(_results(usual, outcome))}
        for name, outcome in outcomes.items()
    ]
    return {"format_version": FORMAT_VERSION, "notes": notes, "variants": variants}


def worst_of(rewordings: list[Outcome]) -> Outcome:
    """Each image's lowest Dice and lowest agreement, among the rewrites that it has."""

    def lowest(frames: list[pd.DataFrame]) -> pd.DataFrame:
        kept = [frame[outcome.changed] for frame, outcome in zip(frames, rewordings, strict=True)]
        return pd.concat(kept).groupby(level=0).min().reindex(frames[0].index)

    first = rewordings[0].audit
    dice = lowest([outcome.audit.cases[columns_named(first.cases, "dice")] for outcome in rewordings])
    return Outcome(
        "Each image under the rewrite that is worst for it.",
        replace(first, cases=first.cases.assign(**{name: dice[name] for name in dice})),
        np.any([outcome.changed for outcome in rewordings], axis=0),
        lowest([outcome.agreement for outcome in rewordings]),
    )


def _results(usual: Audit, outcome: Outcome) -> Iterator[Record]:
    secondary = columns_named(usual.cases, "iou", "hd95", "nsd", "volume_error", "cdr_error")
    pair = [replace(each, cases=each.cases[outcome.changed].drop(columns=secondary)) for each in (usual, outcome.audit)]
    changes = compare(pair, resamples=usual.settings.resamples, seed=usual.settings.seed).changes
    before, after = (each.sides for each in pair)
    for domain, side in before.items():
        patients, everyone = side.patients, np.ones(len(side.cases), dtype=bool)
        for measures in zip(side.measures, after[domain].measures, strict=True):
            measure = measures[0].tested
            if measure.metric not in LEADING_METRICS or (measure.metric == "auc" and measure.class_name):
                continue
            subject = {"domain": domain, "metric": measure.metric, "class_name": measure.class_name}
            found = [change for change in changes if subject.items() <= change.items()]
            record = subject | {
                "leaves_out_empty": measure.leaves_out_empty,
                "n": int(measure.counted.sum()),
                **dict.fromkeys(["before", "after", "change", "interval", "verdict", AGREEMENT]),
                "reason": found[0]["reason"] if found[0]["overall"] is None else None,
                "gaps": [change for change in found if change["gap"]],
            }
            one, other = (each.tested.on(everyone, patients) for each in measures)
            if isinstance(one, str) or isinstance(other, str):
                record["reason"] = one
            elif len(set(patients[measure.counted])) < MIN_PATIENTS:
                record["reason"] = f"fewer than {MIN_PATIENTS} patients"
            else:
                was, now = float(one.observed[0]), float(other.observed[0])
                column = ":".join(filter(None, [AGREEMENT, measure.class_name]))
                agreement = outcome.agreement.loc[side.cases.index[measure.counted], column].mean()
                record |= {"before": was, "after": now, "change": now - was, AGREEMENT: float(agreement)}
                record |= found[0]["overall"] or {}
            yield record
