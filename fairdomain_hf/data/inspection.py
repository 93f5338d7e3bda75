"""Look over a dataset before training on it: counts, mask values, demographics by domain, and every problem."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import pandas as pd
from PIL import Image
from tqdm.auto import tqdm

from fairdomain_hf.data.cases import SPLITS, Case, Layout, Problems
from fairdomain_hf.data.catalogue import Catalogue
from fairdomain_hf.data.contact_sheet import ContactSheet
from fairdomain_hf.data.facts import DatasetFacts
from fairdomain_hf.images import MaskCoding
from fairdomain_hf.scoring.stats.power import detectable_gap, too_small
from fairdomain_hf.tables.acquisition import ACQUISITION_COLUMNS
from fairdomain_hf.tables.groups import Bins, assign_groups
from fairdomain_hf.tables.labels import label_column, label_name

# Unless they are named, columns with more groups than this are taken for ids or measurements.
_MOST_GROUPS = 12


@dataclass(frozen=True)
class DomainDifference:
    attribute: str
    domains: tuple[str, str]
    distance: float  # total variation: the share of one domain that would have to change group to match the other
    group: str  # the one whose shares differ most
    shares: tuple[float, float]


@dataclass(frozen=True)
class Reach:
    """What an audit of one domain's test split can say about one attribute."""

    attribute: str
    domain: str
    untested: dict[str, str]  # why each of these groups is too small
    metric: str
    detectable_gap: float | None


@dataclass
class Inspection:
    facts: DatasetFacts
    patients: int
    counts: pd.DataFrame  # images by domain and split
    groups: dict[str, pd.DataFrame]  # for each attribute, images by group, and by domain and split
    differences: list[DomainDifference]
    reach: list[Reach]
    sizes: Counter[tuple[int, ...]]  # width, height and any slices
    mask_values: Counter[int]  # in how many masks each stored value occurs
    coding: MaskCoding | None
    problems: list[str]
    contact_sheet: Image.Image | None


def inspect_layout(layout: Layout, attributes: Sequence[str] = (), bins: Bins | None = None) -> Inspection:
    catalogue = Catalogue(layout, stop_early=False)
    sheet = ContactSheet(catalogue.cases, catalogue.facts())
    sizes: Counter[tuple[int, ...]] = Counter()
    cases = catalogue.cases
    for case, pixels in tqdm(catalogue.read(cases), "Reading", len(cases), leave=False, unit=" files", disable=None):
        sizes[pixels.image.shape[: 2 + case.is_volume][::-1]] += 1
        sheet.offer(case, pixels)
    facts = catalogue.facts()
    frame = pd.DataFrame(
        [{**case.columns, "label": case.label, "domain": case.domain, "split": case.split} for case in catalogue.cases],
        columns=[*facts.attributes, "label", "domain", "split"],
        # Messages about a value then point at its row in the user's table, or at its file.
        index=[case.where.rpartition(", row ")[2] for case in catalogue.cases],
    )
    groups = _groups(frame, attributes, facts, bins, catalogue.problems)
    if facts.multi_label:
        states = pd.DataFrame([case.findings or [] for case in cases]).reindex(columns=range(len(facts.label_classes)))
        for name, (_, state) in zip(facts.label_classes, states.items(), strict=True):
            groups[label_column(name)] = state.map({1: "present", 0: "absent"}).fillna("unknown")
    unasked = set(facts.from_headers).intersection(ACQUISITION_COLUMNS).difference(attributes)
    compared = {name: members for name, members in groups.items() if name not in unasked}
    domain = frame["domain"].reset_index(drop=True)
    split = frame["split"].reset_index(drop=True).astype(pd.CategoricalDtype(SPLITS))
    return Inspection(
        facts=facts,
        patients=len({case.patient_id for case in catalogue.cases}),
        counts=pd.crosstab(domain, split),
        groups={name: pd.crosstab(members.rename(name), [domain, split]) for name, members in groups.items()},
        differences=[found for name, members in compared.items() for found in _differences(name, members, domain)],
        reach=list(_reach(cases, compared, facts)),
        sizes=sizes,
        mask_values=catalogue.mask_values,
        coding=catalogue.coding,
        problems=[*map(str, catalogue.problems), *catalogue.repeats],
        contact_sheet=sheet.render(),
    )


def _groups(
    frame: pd.DataFrame, named: Sequence[str], facts: DatasetFacts, bins: Bins | None, problems: Problems
) -> dict[str, pd.Series]:
    groups = {}
    names = list(named or facts.attributes)
    if facts.label_classes and not facts.multi_label:
        names.insert(0, "label")
    for name in names:
        with problems.noting():
            members = frame[name] if name == "label" else assign_groups(frame, name, bins)
            is_idle = name in facts.from_headers and (name == "date" or members.isna().all())
            if named or name == "label" or (members.nunique() <= _MOST_GROUPS and not is_idle):
                groups[name] = members.reset_index(drop=True).fillna("unknown")
    return groups


def _differences(attribute: str, members: pd.Series, domain: pd.Series) -> list[DomainDifference]:
    shares = pd.crosstab(members, domain, normalize="columns")
    differences = []
    for first, second in combinations(shares.columns, 2):
        gaps = (shares[first] - shares[second]).abs()
        group = gaps.idxmax()
        widest = (float(shares.at[group, first]), float(shares.at[group, second]))
        differences.append(DomainDifference(attribute, (first, second), float(gaps.sum() / 2), group, widest))
    return differences


def _reach(cases: list[Case], groups: dict[str, pd.Series], facts: DatasetFacts) -> Iterator[Reach]:
    """An audit counts the patients who have a mask or, for a classifier, a label."""
    segments, positive = bool(facts.mask_classes), label_name(facts.positive_label)
    rows = [(case.domain, case.patient_id, case.label == positive) for case in cases]
    scored = [
        case.split == "test" and bool(case.read_mask if segments else case.label or case.findings) for case in cases
    ]
    tests = pd.DataFrame(rows, columns=["domain", "patient", "positive"]).loc[scored]
    for attribute in (name for name in groups if name.partition(":")[0] != "label"):
        members = groups[attribute]
        for domain, part in tests.groupby("domain"):
            in_domain = members[[case.domain == domain for case in cases]]
            patients = part.groupby([members[part.index], "patient"])["positive"].max().groupby(level=0)
            names = sorted(set(in_domain) - {"unknown"})
            sizes, positives = (each.reindex(names, fill_value=0) for each in (patients.size(), patients.sum()))
            two_classes = bool(positive) and not segments
            reasons = {name: too_small(sizes[name], positives[name] if two_classes else None) for name in names}
            tested = [name for name in names if not reasons[name]]
            gap = None
            if len(tested) > 1 and (segments or two_classes):
                prevalence = positives[tested].sum() / sizes[tested].sum() if two_classes else None
                gap = detectable_gap(sizes[tested].to_dict(), prevalence)
            if len(names) > 1:
                untested = {name: reason for name, reason in reasons.items() if reason}
                yield Reach(attribute, str(domain), untested, "Dice" if segments else "AUC", gap)
