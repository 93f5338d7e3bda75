"""The records that may be saved: the same statistics on safe groups, under the verdicts of the true ones."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np
import pandas as pd

from fairdomain_hf.scoring.cases.table import number_patients
from fairdomain_hf.scoring.disclosure.curves import curves_of
from fairdomain_hf.scoring.disclosure.editing import edit_change, edit_findings, edit_result, hide_counts
from fairdomain_hf.scoring.disclosure.grouping import PREDICTIVE, Ledgers, SafeDomain, safe_side
from fairdomain_hf.scoring.disclosure.saved_sums import MIN_PATIENTS, SavedSums
from fairdomain_hf.scoring.settings import Settings
from fairdomain_hf.scoring.stats.changes import changes_between
from fairdomain_hf.scoring.stats.domains import Domain
from fairdomain_hf.scoring.stats.estimates import Record
from fairdomain_hf.scoring.stats.measures import Measure
from fairdomain_hf.scoring.stats.summaries import summarise

Changes = Callable[[Domain, Domain, list[str], Settings], list[Record]]


class Audited(Protocol):
    """What this package reads of an `Audit`."""

    @property
    def cases(self) -> pd.DataFrame: ...

    @property
    def settings(self) -> Settings: ...

    @property
    def sides(self) -> dict[str, Domain]: ...

    def record(self, sides: Mapping[str, Domain] | None = None) -> Record: ...


def disclose_audit(audit: Audited) -> Record:
    """The contents of `audit.json`."""
    settings, safe = audit.settings, _safe_sides(audit)
    true, saved = audit.record(), audit.record({name: each.side for name, each in safe.items()})
    for kind in ("results", "signals"):
        adjusted: dict[object, SavedSums] = {}
        rescored = {_subject(result): result for result in saved[kind]}
        saved[kind] = [rescored[_subject(real)] for real in true[kind]]  # worst first is the true groups' order
        for result, real in zip(saved[kind], true[kind], strict=True):
            edit_result(result, real, safe[result["domain"]], adjusted)
    for change, real in zip(saved["changes"], true["changes"], strict=True):
        edit_change(change, real, safe[change["source"]], safe[change["target"]])
    saved["headline"] = edit_findings(saved["headline"], true["headline"], safe)
    saved["summaries"] = summarise(saved["results"], settings.scaling)
    saved["domains"] = [hide_counts(domain) for domain in true["domains"]]
    saved["curves"] = [
        curve for each in saved["domains"] for curve in curves_of(each["name"], safe[each["name"]], settings.values)
    ]
    return saved | {"disclosure": {"min_patients": MIN_PATIENTS}}


def disclose_changes(
    before: Domain,
    after: Domain,
    attributes: list[str],
    settings: Settings,
    compute: Changes = changes_between,
    audited: Sequence[tuple[Domain, Settings]] = (),
) -> list[Record]:
    """What `compute` gives, as it may be saved beside the two sides' audits.

    `audited` is what those audits were of, if they hold other cases or attributes than are compared.
    """
    safe = []
    for side, (whole, theirs) in zip((before, after), audited or [(before, settings), (after, settings)], strict=True):
        ledgers = Ledgers(whole)
        safe_side(whole, theirs.attributes, ledgers)
        safe.append(safe_side(side, attributes, ledgers))
    true = compute(before, after, attributes, settings)
    is_changed = any(each.side is not each.true for each in safe)
    saved = compute(safe[0].side, safe[1].side, attributes, settings) if is_changed else true
    for change, real in zip(saved, true, strict=True):
        edit_change(change, real, *safe)
    return saved


class SavedSets:
    """Decides which further means may be saved beside an audit.

    Example:
        saved = SavedSets(audit)
        mean = audit.cases["dice"][rows].mean() if saved.admit(rows) else None
    """

    def __init__(self, audit: Audited) -> None:
        self.index, self.safe = audit.cases.index, _safe_sides(audit)
        self.ledgers: dict[Measure, SavedSums] = {}

    def admit(self, rows: np.ndarray, class_name: str | None = None) -> bool:
        """Whether a mean over these of the audit's cases is safe beside the audit and all that was admitted before."""
        found = {}
        for safe in self.safe.values():
            own = np.asarray(rows, dtype=bool)[self.index.get_indexer(safe.side.cases.index)]
            for true, measure in zip(safe.true.measures, safe.side.measures, strict=True):
                if measure.metric not in PREDICTIVE and class_name in (None, measure.class_name) and own.any():
                    ledger = self.ledgers.get(true) or safe.ledger(measure.tested)
                    found[true] = ledger.with_sum(own & true.tested.counted)
        if is_safe := not any(ledger.exposed for ledger in found.values()):
            self.ledgers |= found
        return is_safe


def _subject(result: Record) -> tuple[str, ...]:
    return tuple(result[key] for key in ("domain", "metric", "class_name", "attribute"))


def _safe_sides(audit: Audited) -> dict[str, SafeDomain]:
    attributes = audit.settings.attributes
    safe = {name: safe_side(side, attributes, Ledgers(side)) for name, side in audit.sides.items()}
    for name in list(_repeating_labels(safe)):
        safe[name] = safe_side(audit.sides[name], attributes, Ledgers(audit.sides[name]), counts_labels=False)
    return safe


def _repeating_labels(safe: dict[str, SafeDomain]) -> Iterable[str]:
    """The domains whose counts of positives differ from an earlier domain's by those of a few shared patients."""
    ids = [each.true.ids for each in safe.values()]
    numbers = np.split(number_patients(pd.concat(ids, ignore_index=True)), np.cumsum(list(map(len, ids)))[:-1])
    count = 1 + max(int(each.max()) for each in numbers)
    if sum(len(np.unique(each)) for each in numbers) == count:
        return
    ledger = SavedSums.empty(np.arange(count))
    for (name, side), patients in zip(safe.items(), numbers, strict=True):
        trial = ledger
        for codes in {each.tobytes(): each for each in side.label_blocks}.values():
            for code in np.unique(codes[codes >= 0]):
                trial = trial.with_sum(np.bincount(patients[codes == code], minlength=count))
        if trial.exposed:
            yield name
        else:
            ledger = trial
