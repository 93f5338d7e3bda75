"""An inspection as text for the terminal."""

from fairdomain_hf.data.inspection import Inspection
from fairdomain_hf.images import IGNORE
from fairdomain_hf.images.coding import format_values
from fairdomain_hf.tables.domains import ONE_DOMAIN

# A rule of thumb: past this, a difference between the domains' scores may well be one between their patients.
_CONFOUNDING_DISTANCE = 0.1
_MOST_VALUES = 16
_SPLIT_ORIGINS = {
    "given": "as given",
    "drawn": "drawn from a hash of each patient's id",
    "partly drawn": "as given, and drawn by patient where empty",
    "worklist": "all for training, as this is a worklist",
    "release": "the release's own",
    "lists": "from --split-lists",
}


def format_inspection(inspection: Inspection) -> str:
    sections = [
        _overview(inspection),
        *([inspection.counts.to_string()] if inspection.counts.size else []),
        *(table.to_string() for table in inspection.groups.values() if table.size),
        _mask_values(inspection),
        _differences(inspection),
        _reach(inspection),
        _problems(inspection),
    ]
    text = "\n\n".join(filter(None, sections))
    # Cells are the user's, and may hold characters that a terminal would act on.
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in text)


def _overview(inspection: Inspection) -> str:
    facts, sizes = inspection.facts, inspection.sizes
    patients = f"of {inspection.patients} patients" if facts.has_patient_ids else "with no patient ids, so one each"
    lines = [
        f"Layout: {facts.layout}" + (" (simulated data)" if facts.simulated else ""),
        f"{'Volumes' if facts.volumes else 'Images'}: {inspection.counts.to_numpy().sum()} {patients}",
        f"Splits: {_SPLIT_ORIGINS[facts.split_origin]}",
    ]
    if sizes:
        commonest = ", ".join(f"{' x '.join(map(str, size))} ({count})" for size, count in sizes.most_common(3))
        lines.append(f"Sizes: {commonest}" + (f" and {len(sizes) - 3} more" if len(sizes) > 3 else ""))
    if facts.rescaled:
        lines.append(f"Grey scaling: {facts.grey_scaling}")
    if facts.positive_label:
        lines.append(f"Positive label: {facts.positive_label}")
    if facts.licence:
        lines.append(f"Licence: {facts.licence}")
    if others := [name for name in facts.attributes if name not in inspection.groups]:
        lines.append(f"Not counted by group: {', '.join(others)}")
    return "\n".join([*lines, *facts.notes])


def _mask_values(inspection: Inspection) -> str:
    coding, found = inspection.coding, inspection.mask_values
    if len(found) > _MOST_VALUES:
        return f"Mask values: {format_values(found)}"
    lines = ["Mask values:"] if found else []
    names: dict[int | None, str] = {**dict(enumerate(coding.class_names if coding else [])), IGNORE: "ignore"}
    for value, masks in sorted(found.items()):
        name = names.get(coding.indices.get(value) if coding else None, "no class")
        lines.append(f"  {format_values([value]):>7} = {name}, in {masks} masks")
    return "\n".join(lines)


def _differences(inspection: Inspection) -> str:
    if not inspection.differences:
        return ""
    lines = ["How the domains' patients differ (the share of one that would have to change group to match the other):"]
    for found in inspection.differences:
        line = f"  {found.attribute}, {' against '.join(found.domains)}: {found.distance:.0%}"
        if found.distance >= _CONFOUNDING_DISTANCE:
            line += f", which confounds comparing them ({found.group}: {found.shares[0]:.0%} and {found.shares[1]:.0%})"
        lines.append(line)
    return "\n".join(lines)


def _reach(inspection: Inspection) -> str:
    lines = []
    for found in inspection.reach:
        parts = [f"a gap of about {found.detectable_gap:.2f} in {found.metric}"] if found.detectable_gap else []
        for reason in dict.fromkeys(found.untested.values()):
            groups = ", ".join(name for name, why in found.untested.items() if why == reason)
            parts.append(f"too small to test {groups} ({reason})")
        where = "" if found.domain == ONE_DOMAIN else f" on {found.domain}"
        lines.append(f"  {found.attribute}{where}: {'; '.join(parts) or 'every group can be tested'}")
    if not lines and inspection.counts.size and "test" not in inspection.counts.columns:
        return "There is no test split, so no group can be tested."
    return "\n".join(["What an audit of the test split can find:", *lines]) if lines else ""


def _problems(inspection: Inspection) -> str:
    if not inspection.problems:
        return "No problems found."
    return "\n".join([f"Problems ({len(inspection.problems)}):", *(f"  {problem}" for problem in inspection.problems)])
