"""What each variant changed, over the images for which the model was told something else."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fairdomain_hf.inference.evaluation.protocols import REWORDED
from fairdomain_hf.inference.scorer import AGREEMENT
from fairdomain_hf.reports.evaluate.protocols import WORST_REWORDING
from fairdomain_hf.scoring.audit.command import Audit
from fairdomain_hf.scoring.audit.stored import FORMAT_VERSION
from fairdomain_hf.scoring.cases.table import columns_named
from fairdomain_hf.scoring.disclosure import MIN_PATIENTS, SavedSets, disclose_changes
from fairdomain_hf.scoring.metrics import metric_named
from fairdomain_hf.scoring.stats.estimates import Record
from fairdomain_hf.scoring.stats.measures import Measure
from fairdomain_hf.scoring.stats.summaries import adjust_p_values


@dataclass(frozen=True)
class Outcome:
    """A variant's audit, which of its cases were `changed`, and the `agreement` of each with the usual prediction."""

    description: str
    audit: Audit
    changed: np.ndarray
    agreement: pd.DataFrame


def summarise_protocols(usual: Audit, outcomes: Mapping[str, Outcome], notes: list[str]) -> Record:
    """The contents of `summary.json`. No figure in it, set against the audits, tells of a few patients."""
    outcomes, saved = dict(outcomes), SavedSets(usual)
    if rewordings := [outcome for name, outcome in outcomes.items() if name.startswith(REWORDED)]:
        outcomes[WORST_REWORDING] = worst_of(rewordings)
    variants = [
        {"name": name, "description": outcome.description, "results": list(_results(usual, outcome, saved))}
        for name, outcome in outcomes.items()
    ]
    return {"format_version": FORMAT_VERSION, "notes": notes, "variants": variants}


def worst_of(rewordings: list[Outcome]) -> Outcome:
    """Each image's lowest Dice and lowest agreement, among the rewrites that it has."""
    first = rewordings[0].audit

    def lowest(frames: list[pd.DataFrame]) -> pd.DataFrame:
        kept = [
            frame.loc[first.cases.index[outcome.changed]] for frame, outcome in zip(frames, rewordings, strict=True)
        ]
        return pd.concat(kept).groupby(level=0).min().reindex(frames[0].index)

    dice = lowest([outcome.audit.cases[columns_named(first.cases, "dice")] for outcome in rewordings])
    return Outcome(
        "Each image under the rewrite that is worst for it.",
        replace(first, cases=first.cases.assign(**{name: dice[name] for name in dice})),
        np.any([outcome.changed for outcome in rewordings], axis=0),
        lowest([outcome.agreement for outcome in rewordings]),
    )


def _results(usual: Audit, outcome: Outcome, saved: SavedSets) -> Iterator[Record]:
    settings, changes = usual.settings, {}
    before, after = (replace(each, cases=each.cases[outcome.changed]).domains for each in (usual, outcome.audit))
    for domain in before:
        pair = [replace(part, measures=_leading(part.measures), signals=[]) for part in (before[domain], after[domain])]
        audited = [(usual.domains[domain], settings)] * 2
        found = disclose_changes(pair[0], pair[1], settings.attributes, settings, audited=audited)
        changes[domain] = [{"domain": domain, **change} for change in found]
    adjust_p_values([change for found in changes.values() for change in found])
    for domain, part in before.items():
        for measure in (each.tested for each in _leading(part.measures)):
            subject = {"domain": domain, "metric": measure.metric, "class_name": measure.class_name}
            found = [change for change in changes[domain] if subject.items() <= change.items()]
            (was, now), overall = (found[0]["scores"][when] for when in ("before", "after")), found[0]["overall"]
            record = subject | {
                "leaves_out_empty": measure.leaves_out_empty,
                **dict.fromkeys(["n", "before", "after", "change", "interval", "agreement"]),
                "verdict": overall and overall["verdict"],
                "reason": None if overall else found[0]["reason"],
                "gaps": [change for change in found if change["gap"]],
            }
            cases = part.cases.index[measure.counted]
            if was is not None and now is not None and saved.admit(usual.cases.index.isin(cases), measure.class_name):
                column = f"{AGREEMENT}:{measure.class_name}" if measure.metric == "dice" else AGREEMENT
                agreement = float(outcome.agreement.loc[cases, column].mean())
                record |= {"n": len(cases), "before": was, "after": now, "change": now - was, "agreement": agreement}
                record |= overall or {}
            elif not (reason := measure.why_undefined(np.ones(len(part.cases), bool))):
                record |= {"reason": f"it would tell of fewer than {MIN_PATIENTS} patients", "gaps": []}
            else:
                record["reason"] = reason
            yield record


def _leading(measures: list[Measure]) -> list[Measure]:
    """Each class's Dice, and the mean AUC or else each finding's."""
    found = [each for each in measures if metric_named(each.metric).is_primary]
    return [each for each in found if each.class_name is None] or found
