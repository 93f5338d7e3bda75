"""Compare audited runs with a baseline: better, fairer, or only levelled down?"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fairdomain_hf.errors import InputError
from fairdomain_hf.scoring.audit.command import Audit, load_audit
from fairdomain_hf.scoring.audit.stored import FORMAT_VERSION
from fairdomain_hf.scoring.cases.classes import Classification
from fairdomain_hf.scoring.compare import matching
from fairdomain_hf.scoring.disclosure import MIN_PATIENTS
from fairdomain_hf.scoring.disclosure.editing import edit_change
from fairdomain_hf.scoring.disclosure.grouping import DomainSums, SafeDomain, safe_domain
from fairdomain_hf.scoring.settings import AuditSettings, CompareSettings
from fairdomain_hf.scoring.stats.changes import changes_between
from fairdomain_hf.scoring.stats.domains import Domain
from fairdomain_hf.scoring.stats.estimates import Record
from fairdomain_hf.scoring.stats.summaries import adjust_p_values
from fairdomain_hf.settings import settings_from
from fairdomain_hf.tables.domains import find_domain
from fairdomain_hf.tables.groups import columns_of

Run = Audit | str | Path
Pairs = Mapping[tuple[str, str], tuple[Domain, Domain]]  # by run and domain, the baseline's first


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `compare` returns.

    Attributes:
        audits: the runs by name, the baseline first.
        settings: the baseline's, with the attributes that are compared.
        notes: the sentences at the top of the report.
        left_out: for each run and domain, how many cases only one of the two had scored.
        compared, audited: for each run and domain, the cases that are compared, and all that were audited.

    Example:
        >>> compare("runs/erm", "runs/fia").to_dict()["changes"][0]["overall"]["verdict"]  # doctest: +SKIP
        'better'
    """

    audits: dict[str, Audit]
    settings: AuditSettings
    notes: list[str]
    left_out: list[Record]
    compared: Pairs
    audited: Pairs

    @property
    def runs(self) -> list[str]:
        return list(self.audits)

    @cached_property
    def changes(self) -> list[Record]:
        return self.record()["changes"]

    def to_dict(self, withhold: bool = True) -> Record:
        """The contents of `comparison.json`. With `withhold=False` it includes what would tell of a few patients."""
        return self._disclosed() if withhold else self.record()

    def record(self, compared: Pairs | None = None) -> Record:
        """Every figure, with nothing withheld, from `compared` in place of the comparison's own if they are given."""
        changes = []
        for (run, domain_name), pair in (compared or self.compared).items():
            if pair not in self._known:
                self._known[pair] = changes_between(*pair, self.settings.attributes, self.settings)
            changes += [{"run": run, "domain": domain_name, **each} for each in deepcopy(self._known[pair])]
        adjust_p_values(changes)
        about = {"runs": self.runs, "notes": self.notes, "left_out": self.left_out}
        return {"format_version": FORMAT_VERSION, **deepcopy(about), "changes": changes}

    def _disclosed(self) -> Record:
        """The record as it is safe beside the runs' own audits, which may hold further cases."""
        sums: dict[Domain, DomainSums] = {}
        safe: dict[tuple[str, str], list[SafeDomain]] = {}
        for key, pair in self.compared.items():
            for name, domain, whole in zip((self.runs[0], key[0]), pair, self.audited[key], strict=True):
                if whole not in sums:
                    sums[whole] = DomainSums(whole)
                    safe_domain(whole, self.audits[name].settings.attributes, sums[whole])
                safe.setdefault(key, []).append(safe_domain(domain, self.settings.attributes, sums[whole]))
        true = self.record()
        saved = self.record({key: (before.scored, after.scored) for key, (before, after) in safe.items()})
        for change, real in zip(saved["changes"], true["changes"], strict=True):
            edit_change(change, real, *safe[change["run"], change["domain"]])
        return saved | {"disclosure": {"min_patients": MIN_PATIENTS}}

    @cached_property
    def _known(self) -> dict[tuple[Domain, Domain], list[Record]]:
        return {}


def compare(*runs: Run | Sequence[Run] | Mapping[str, Run], **options: Any) -> Comparison:
    """Compare each run with the first, on the cases that both scored.

    Args:
        runs: each an `Audit`, an audit's folder or a training run's. A dict names them.
        options: the fields of `CompareSettings`, which are the command's flags. Groups are cut as in the first run.
    """
    asked: CompareSettings = settings_from(CompareSettings, options)
    audits = {name: run if isinstance(run, Audit) else load_audit(run) for name, run in _named(runs).items()}
    if len(audits) < 2:
        raise InputError("Name at least two different runs: the baseline first, then those to compare with it.")
    (first, baseline), *others = audits.items()
    shared = [
        each for each in baseline.settings.attributes if all(each in run.settings.attributes for _, run in others)
    ]
    chosen = asked.attributes or shared
    for name, run in audits.items():
        if absent := set(columns_of(chosen)) - set(run.cases.columns):
            raise InputError(f"{name} was not audited for {min(absent)!r}. Audit it again with that attribute.")
    settings = replace(baseline.settings, attributes=chosen, resamples=asked.resamples, seed=asked.seed)
    notes = [note for note in baseline.notes if all(note in run.notes for _, run in others)]
    notes += [f"{name}: {note}" for name, run in audits.items() for note in run.notes if note not in notes]
    left_out, compared, audited = [], {}, {}
    for name, run in others:
        both = {first: baseline, name: run}
        readings = _same_reading(both)
        domains = _domains_in_common(both, notes)
        for domain, pair in domains.items():
            settings_of_each = baseline.settings, run.settings
            to_match = list(map(matching.Run, both, pair, settings_of_each, readings))
            compared[name, domain], counts, paired = matching.match(to_match, settings)
            audited[name, domain] = pair
            left_out.append({"run": name, "domain": domain, "only_in_baseline": counts[0], "only_in_run": counts[1]})
            where = f"On {domain}, only" if len(domains) > 1 else "Only"
            if any(counts):
                alone = f"{counts[0]} that {first} alone scored and {counts[1]} that {name} alone scored"
                notes.append(f"{where} the cases that both runs scored are compared. That leaves out {alone}.")
            if not paired:
                notes.append(f"{first} and {name} name no cases, so they are not paired, and the intervals are wider.")
    return Comparison(audits, settings, list(dict.fromkeys(notes)), left_out, compared, audited)


def _domains_in_common(runs: dict[str, Audit], notes: list[str]) -> dict[str, tuple[Domain, Domain]]:
    before, after = ({name: domain for name, domain in run.domains.items() if domain.measures} for run in runs.values())
    pairs = {name: (domain, after[found]) for name, domain in before.items() if (found := find_domain(name, after))}
    for name, pair in list(pairs.items()):
        one, other = ({(each.metric, each.class_name) for each in domain.measures} for domain in pair)
        if one.isdisjoint(other):
            del pairs[name]
    has = ", and ".join(
        f"{name} has {', '.join(each) or 'no labels'}" for name, each in zip(runs, (before, after), strict=True)
    )
    if not pairs:
        raise InputError(f"There is no domain and metric in common to compare. Of domains, {has}.")
    if len(pairs) < max(len(before), len(after)):
        notes.append(f"Only the domains in both runs are compared: {has}.")
    return pairs


def _named(runs: Sequence[Run | Sequence[Run] | Mapping[str, Run]]) -> dict[str, Run]:
    listed: list[Run] = []
    for each in runs:
        if isinstance(each, Mapping):
            return dict(each)
        listed += [each] if isinstance(each, Run) else each
    paths = [
        Path(f"run {number}") if isinstance(run, Audit) else Path(run).resolve() for number, run in enumerate(listed, 1)
    ]
    paths = [path.parent if path.name == "audit" else path for path in paths]
    # The shortest endings that tell the runs apart, so that no local path is saved.
    depths = range(1, max((len(path.parts) for path in paths), default=0) + 1)
    depth = next((n for n in depths if len({path.parts[-n:] for path in paths}) == len(set(paths))), 1)
    return {"/".join(path.parts[-depth:]): run for path, run in zip(paths, listed, strict=True)}


def _same_reading(runs: dict[str, Audit]) -> list[Classification | None]:
    """Refuse runs whose scores mean different things."""
    one, other = readings = [Classification.of(run.cases, run.settings) for run in runs.values()]
    if one and other and one.columns.keys() != other.columns.keys() and not (one.multi_label and other.multi_label):
        pairs = zip(runs, (one, other), strict=True)
        scored = " but ".join(f"{name} scores {', '.join(each.columns)}" for name, each in pairs)
        raise InputError(f"{scored}. Audit both with the same labels and the same --positive-label.")
    first, second = runs.values()
    for name in set(first.settings.values) & set(second.settings.values):
        if first.settings.is_higher_better(name) != second.settings.is_higher_better(name):
            raise InputError(f"{' and '.join(runs)} differ in whether a higher {name} is better. Audit both alike.")
    tolerances = {each for run in runs.values() for each in run.cases.get("nsd_tolerance", []) if each > 0}
    if len(tolerances) > 1:
        raise InputError(f"{' and '.join(runs)} differ in the surface Dice's tolerance. Give both one --nsd-tolerance.")
    return readings
