"""Find the files of a Harvard release, and tell from their keys which set it is."""

import os
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from fairdomain_hf.data.cases import ONE_DOMAIN
from fairdomain_hf.data.layouts.npz import read_scalars
from fairdomain_hf.data.sources import other_tasks, unpack
from fairdomain_hf.errors import InputError
from fairdomain_hf.images.folders import list_files
from fairdomain_hf.tables.cells import SPLIT_NAMES
from fairdomain_hf.tasks import CLASSIFICATION, SEGMENTATION

# In each, the public name comes first.
SLO_KEYS = ("slo_fundus", "fundus_slo", "fundus")
EN_FACE_KEYS = ("oct_fundus", "fundus_oct")
SLO_MASK_KEYS = ("slo_disc_cup", "disc_cup_mask", "disc_cup", "disc_cup_borders")
EN_FACE_MASK_KEYS = ("oct_disc_cup",)

Keys = tuple[str, ...]


@dataclass(frozen=True)
class HarvardSet:
    name: str
    task: str
    views: tuple[tuple[str, Keys, Keys], ...]  # domain, image keys, mask keys


FAIRDOMAIN_SEGMENTATION = HarvardSet(
    "Harvard-FairDomain segmentation",
    SEGMENTATION,
    (("en-face", EN_FACE_KEYS, EN_FACE_MASK_KEYS), ("slo", SLO_KEYS, SLO_MASK_KEYS)),
)
FAIRDOMAIN_CLASSIFICATION = HarvardSet(
    "Harvard-FairDomain classification", CLASSIFICATION, (("en-face", EN_FACE_KEYS, ()), ("slo", SLO_KEYS, ()))
)
FAIRSEG = HarvardSet("Harvard-FairSeg", SEGMENTATION, ((ONE_DOMAIN, SLO_KEYS, SLO_MASK_KEYS),))
FAIRVLMED = HarvardSet("Harvard-FairVLMed", CLASSIFICATION, ((ONE_DOMAIN, SLO_KEYS, ()),))


@dataclass
class Release:
    kind: HarvardSet
    subjects: list[Path] = field(default_factory=list)
    surroundings: list[Path] = field(default_factory=list)  # folders that belong to it, innermost first

    def find(self, *names: str) -> Path | None:
        """The nearest file of one of these names, beside the data or in its ReadMe folder."""
        for folder in self.surroundings:
            for place in (folder, *(folder / name for name in ("ReadMe", "Readme", "README", "readme"))):
                for name in names:
                    if (place / name).is_file():
                        return place / name
        return None


def find_release(root: Path, files: list[Path], task: str | None, archive: Path | None = None) -> Release | None:
    """The one Harvard set below `root` that suits the task. `archive` is the zip that `root` was unpacked from."""
    beyond = _surroundings(archive.parent, archive.parent) if archive else []
    releases: dict[HarvardSet, Release] = {}
    for subjects, surroundings in _folders_of_subjects(root, files, task, beyond):
        kind = _kind_of(subjects)
        release = releases.setdefault(kind, Release(kind))
        release.subjects += subjects
        release.surroundings += [folder for folder in surroundings if folder not in release.surroundings]
    suitable = [release for kind, release in releases.items() if kind.task == task] or list(releases.values())
    if len(suitable) > 1:
        cure = "Give the folder of one" if task else "Choose with --task segmentation or --task classification"
        raise InputError(f"{root} holds {' and '.join(release.kind.name for release in suitable)}. {cure}.")
    return suitable[0] if suitable else None


def first_key(keys: Collection[str], names: Keys) -> str | None:
    return next((name for name in names if name in keys), None)


def _folders_of_subjects(
    root: Path, files: list[Path], task: str | None, beyond: list[Path], with_zips: bool = True
) -> list[tuple[list[Path], list[Path]]]:
    loose = defaultdict(list)
    for file in files:
        if file.suffix.lower() == ".npz":
            loose[file.parent].append(file)
    found = [(subjects, _surroundings(folder, root) + beyond) for folder, subjects in loose.items()]
    for file in files if with_zips else []:
        if file.suffix.lower() != ".zip" or any(folder.is_relative_to(file.parent) for folder in loose):
            continue  # A zip beside .npz files has been unpacked already.
        if set(other_tasks(task)) & {part.lower() for part in file.relative_to(root).parts}:
            continue
        inner, outer = unpack(file), _surroundings(file.parent, root) + beyond
        found += _folders_of_subjects(inner, list_files(inner), task, outer, with_zips=False)
    return found


def _surroundings(folder: Path, root: Path) -> list[Path]:
    """A folder and its parents up to `root`, and above it for as long as the names are a release's inner ones."""
    folders, root = [Path(os.path.abspath(folder))], Path(os.path.abspath(root))
    while root in folders[-1].parents or folders[-1].name.lower() in ("dataset", *SPLIT_NAMES):
        folders.append(folders[-1].parent)
    return folders


def _kind_of(subjects: list[Path]) -> HarvardSet:
    try:
        keys, _ = read_scalars(subjects[0])
    except InputError:
        if len(subjects) == 1:
            raise
        keys, _ = read_scalars(subjects[-1])  # The damaged file is reported with the other problems.
    if not first_key(keys, SLO_KEYS):
        raise InputError(
            f"{subjects[0]} has the keys {', '.join(keys)}, and none is a Harvard image ({', '.join(SLO_KEYS)}). "
            "Save other data as images with a metadata.csv."
        )
    masked = first_key(keys, SLO_MASK_KEYS + EN_FACE_MASK_KEYS)
    if first_key(keys, EN_FACE_KEYS):
        return FAIRDOMAIN_SEGMENTATION if masked else FAIRDOMAIN_CLASSIFICATION
    return FAIRSEG if masked else FAIRVLMED
