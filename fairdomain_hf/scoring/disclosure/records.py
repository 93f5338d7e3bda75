"""The records that may be saved: the same statistics on safe groups, under the verdicts of the true ones."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Protocol

import numpy as np
import pandas as pd

from fairdomain_hf.scoring.cases.table import number_patients
from fairdomain_hf.scoring.disclosure.curves import curves_of
from fairdomain_hf.scoring.disclosure.editing import edit_change, edit_findings, edit_result, hide_counts
from fairdomain_hf.scoring.disclosure.grouping import PREDICTIVE, DomainSums, SafeDomain, safe_domain
from fairdomain_hf.scoring.disclosure.requirements import safe_requirement
from fairdomain_hf.scoring.disclosure.saved_sums import MIN_PATIENTS, SavedSums
from fairdomain_hf.scoring.settings import AuditSettings
from fairdomain_hf.scoring.stats.changes import changes_between
from fairdomain_hf.scoring.stats.domains import Domain
from fairdomain_hf.scoring.stats.estimates import Record
from fairdomain_hf.scoring.stats.measures import Measure
from fairdomain_hf.scoring.stats.summaries import summarise

Changes = Callable[[Domain, Domain, list[str], AuditSettings], list[Record]]


class Audited(Protocol):
    """What this package reads of an `Audit`."""

    @property
    def cases(self) -> pd.DataFrame: ...

    @property
    def settings(self) -> AuditSettings: ...

    @property
    def domains(self) -> dict[str, Domain]: ...

    def record(self, domains: Mapping[str, Domain] | None = None) -> Record: ...


def disclose_audit(audit: Audited) -> Record:
    """The contents of `audit.json`."""
    settings, safe = audit.settings, _safe_domains(audit)
    true, saved = audit.record(), audit.record({name: each.scored for name, each in safe.items()})
    for kind in ("results", "signals"):
        rescored = {_subject(result): result for result in saved[kind]}
        saved[kind] = [rescored[_subject(real)] for real in true[kind]]  # worst first is the true groups' order
        for result, real in zip(saved[kind], true[kind], strict=True):
            edit_result(result, real, safe[result["domain"]])
    for change, real in zip(saved["changes"], true["changes"], strict=True):
        edit_change(change, real, safe[change["source"]], safe[change["target"]])
    saved["headline"] = edit_findings(saved["headline"], true["headline"], safe)
    saved["headline"]["requirements"] = [
        safe_requirement(each, saved["results"]) for each in true["headline"]["requirements"]
    ]
    saved["summaries"] = summarise(saved["results"], settings.scaling)
    saved["domains"] = [hide_counts(domain) for domain in true["domains"]]
    saved["curves"] = list(curves_of(saved, safe))
    return saved | {"disclosure": {"min_patients": MIN_PATIENTS}}


def disclose_changes(
    before: Domain,
    after: Domain,
    attributes: list[str],
    settings: AuditSettings,
    compute: Changes = changes_between,
    audited: Sequence[tuple[Domain, AuditSettings]] = (),
) -> list[Record]:
    """What `compute` gives, as it may be saved beside the two domains' audits.

    `audited` is what those audits were of, if they hold other cases or attributes than are compared.
    """
    safe = []
    audited = audited or [(before, settings), (after, settings)]
    for domain, (whole, theirs) in zip((before, after), audited, strict=True):
        sums = DomainSums(whole)
        safe_domain(whole, theirs.attributes, sums)
        safe.append(safe_domain(domain, attributes, sums))
    true = compute(before, after, attributes, settings)
    is_changed = any(each.scored is not each.true for each in safe)
    saved = compute(safe[0].scored, safe[1].scored, attributes, settings) if is_changed else true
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
        self.index, self.safe = audit.cases.index, _safe_domains(audit)
        self.admitted: dict[Measure, SavedSums] = {}

    def admit(self, rows: np.ndarray, class_name: str | None = None) -> bool:
        """Whether a mean over these of the audit's cases is safe beside the audit and all that was admitted before."""
        found = {}
        for safe in self.safe.values():
            own = np.asarray(rows, dtype=bool)[self.index.get_indexer(safe.scored.cases.index)]
            for true, measure in zip(safe.true.measures, safe.scored.measures, strict=True):
                if measure.metric not in PREDICTIVE and class_name in (None, measure.class_name) and own.any():
                    sums = self.admitted.get(true) or safe.saved_sums(measure.tested)
                    found[true] = sums.with_sum(own & true.tested.counted)
        if is_safe := not any(sums.exposed for sums in found.values()):
            self.admitted |= found
        return is_safe


def _subject(result: Record) -> tuple[str, ...]:
    return tuple(result[key] for key in ("domain", "metric", "class_name", "attribute"))


def _safe_domains(audit: Audited) -> dict[str, SafeDomain]:
    attributes = audit.settings.attributes
    safe = {name: safe_domain(domain, attributes, DomainSums(domain)) for name, domain in audit.domains.items()}
    for name in list(_repeating_labels(safe)):
        safe[name] = safe_domain(audit.domains[name], attributes, DomainSums(audit.domains[name]), counts_labels=False)
    return safe


def _repeating_labels(safe: dict[str, SafeDomain]) -> Iterable[str]:
    """The domains whose counts of positives differ from an earlier domain's by those of a few shared patients."""
    ids = [each.true.ids for each in safe.values()]
    numbers = np.split(number_patients(pd.concat(ids, ignore_index=True)), np.cumsum(list(map(len, ids)))[:-1])
    count = 1 + max(int(each.max()) for each in numbers)
    if sum(len(np.unique(each)) for each in numbers) == count:
        return
    sums = SavedSums.empty(np.arange(count))
    for (name, domain), patients in zip(safe.items(), numbers, strict=True):
        trial = sums
        for codes in {each.tobytes(): each for each in domain.label_blocks}.values():
            for code in np.unique(codes[codes >= 0]):
                trial = trial.with_sum(np.bincount(patients[codes == code], minlength=count))
        if trial.exposed:
            yield name
        else:
            sums = trial
