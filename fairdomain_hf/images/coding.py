"""Which stored value of a mask means which class."""

import re
import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.runs import Runs
from fairdomain_hf.tasks import BACKGROUND, IGNORE, class_key

MAX_CLASSES = 255
# In a picture, more values than this are far likelier to be a blurred mask than a label map.
MAX_INFERRED_CLASSES = 32
# A colour is stored as this plus 0xRRGGBB, so that it is never taken for a grey level.
COLOUR = 1 << 24
# In --mask-values: every structure that is not named, and the share from which a fractional segment counts.
ANY_OTHER, FRACTION = "*", "fraction"
_IGNORE_NAMES = ("ignore", "ignored", "void")
_LONGEST_RANGE = 1 << 16
_EXAMPLE = "255=background,128=rim,0=cup"


def format_values(values: Iterable[int], limit: int = 12) -> str:
    """Stored values as --mask-values spells them."""
    names = [f"#{value - COLOUR:06x}" if value >> 24 == 1 else str(value) for value in sorted(values)]
    if len(names) > limit:
        return f"{', '.join(names[: limit - 1])}, ..., {names[-1]} ({len(names)} values)"
    return ", ".join(names)


@dataclass(frozen=True)
class MaskCoding:
    """Which stored value means which class.

    Args:
        class_names: By index. Index 0 is the background.
        indices: Each stored value's class index, or `IGNORE`.
        structures: For files that name their structures, the class of a name, or of an overlap such as `liver+tumour`.
        fraction: The least share of a voxel, or probability, at which it is in a fractional segment.

    Example:
        `MaskCoding.parse("1=lesion,255=ignore").to_indices(read_mask("mask.png"))`
    """

    class_names: list[str]
    indices: Mapping[int, int]
    structures: Mapping[str, str] = field(default_factory=dict)
    fraction: float | None = None

    @classmethod
    def parse(cls, text: str, flag: str = "--mask-values") -> "MaskCoding":
        """Read `255=background,128=rim,0=cup`. A value may be a colour (`#ff0000`) or a range (`128..255`).

        A structure's name may stand for a value, as in `1=tumour,GTV-1=tumour`, if its class has a value too.
        """
        pairs = [pair for pair in text.split(",") if pair.strip()]
        valued = [pair for pair in pairs if pair.count("=") != 1 or _parse_values(pair.partition("=")[0].strip())]
        names = parse_value_names(",".join(valued), flag)
        known, fraction = {BACKGROUND, *map(structure_key, names.values())}, None
        structures: dict[str, str] = {}
        for pair in (pair for pair in pairs if pair not in valued):
            name, _, meaning = map(structure_key, pair.partition("="))
            if name == FRACTION and meaning not in known:
                fraction = _parse_fraction(meaning, flag)
            elif not name or meaning not in known or structures.setdefault(name, meaning) != meaning:
                raise InputError(
                    f"Cannot read {pair.strip()!r} in {flag}. Write it like {flag} {_EXAMPLE}. A structure goes to one "
                    "class, which needs a value too, as in 1=tumour,GTV-1=tumour."
                )
        return replace(cls.named(names, flag), structures=structures, fraction=fraction)

    @classmethod
    def named(cls, names: Mapping[int, str], where: object) -> "MaskCoding":
        """From each value's class name. Names that differ only in case are one class."""
        spellings = {name.lower(): name for name in reversed(list(names.values()))} | {BACKGROUND: BACKGROUND}
        ignored = {value: IGNORE for value, name in names.items() if name.lower() in _IGNORE_NAMES}
        classes = {value: spellings[name.lower()] for value, name in names.items() if value not in ignored}
        if BACKGROUND not in classes.values() and (0 in ignored or classes.setdefault(0, BACKGROUND) != BACKGROUND):
            raise InputError(f"{where} does not say which value is the background. Write it like {_EXAMPLE}")
        if sorted(classes) == list(range(len(classes))):  # A label map keeps its numbers, however it is typed.
            classes = dict(sorted(classes.items()))
        class_names = list(dict.fromkeys([BACKGROUND, *classes.values()]))
        if not 2 <= len(class_names) <= MAX_CLASSES:
            raise InputError(f"{where} must name from 1 to {MAX_CLASSES - 1} classes besides the background.")
        return cls(class_names, {value: class_names.index(name) for value, name in classes.items()} | ignored)

    @classmethod
    def infer(cls, values: Iterable[int], where: object = "The masks", volumes: bool = False) -> "MaskCoding":
        """The coding of a whole set of masks, if its values allow only one: 0/1/2..., 0/255 or 0/-1/-2.

        Volumes may skip values, as scans lack organs. Their classes are then named by value.
        """
        found = {int(value) for value in values}
        if found <= {0, 1}:
            order = [0, 1]
        elif found <= {0, 255}:
            order = [0, 255]
        elif found <= {0, -1, -2}:
            order = list(range(0, min(found) - 1, -1))
        elif volumes and min(found) == 0 and max(found) < IGNORE:
            return cls.named({value: f"class_{value}" for value in sorted(found)[1:]}, where)
        elif found == set(range(len(found))) and len(found) <= MAX_INFERRED_CLASSES:
            order = sorted(found)
        else:
            raise InputError(
                f"{where} hold the values {format_values(found)}, and it is not clear which class each one is. "
                f"Name them all, as in --mask-values {_EXAMPLE}. A range such as 128..255=lung covers blurred masks, "
                "and 255=ignore marks pixels that are not to be scored."
            )
        class_names = [BACKGROUND, *(f"class_{index}" for index in range(1, len(order)))]
        return cls(class_names, {value: index for index, value in enumerate(order)})

    def class_of_structure(self, name: str) -> int | None:
        """By its name. One that is only numbered, such as `Segment 2`, goes by that value."""
        key = structure_key(name)
        index = self._index_of(self.structures.get(key, key))
        if index is None and (number := re.fullmatch(r"(?:segment[ _]?)?(\d+)", key)):
            index = self.indices.get(int(number[1]))
        return self._index_of(self.structures.get(ANY_OTHER)) if index is None else index

    def class_of_overlap(self, first: int, second: int) -> int | None:
        """By the first entry that fits the two classes, of those like `liver+tumour`, `tumour+*` and `*+*`."""
        ones, others = ([structure_key(self.class_names[index]), ANY_OTHER] for index in (first, second))
        fitting = {f"{one}+{other}" for pair in product(ones, others) for one, other in (pair, pair[::-1])}
        return self._index_of(next((name for key, name in self.structures.items() if key in fitting), None))

    def _index_of(self, key: str | None) -> int | None:
        keys = {structure_key(name): index for index, name in enumerate(self.class_names)}
        index = IGNORE if key in _IGNORE_NAMES else keys.get(key or "")
        return index if index in self.indices.values() else None

    def value_of(self, index: int) -> int:
        """The first stored value that means this class, or 0 if none does."""
        return next((value for value, each in self.indices.items() if each == index), 0)

    def to_values(self, indices: np.ndarray) -> np.ndarray:
        runs = Runs.of(indices)
        found = runs.distinct()
        values = np.array(list(map(self.value_of, found)))
        values = values.astype(np.result_type(*map(np.min_scalar_type, (values.min(), values.max()))))
        return runs.holding(values[np.searchsorted(found, runs.values)]).array()

    def check(self, values: Iterable[int], where: object, flag: str = "--mask-values") -> None:
        """Refuse values that belong to no class."""
        found = set(values)
        if stray := found - self.indices.keys():
            raise InputError(
                f"{where} holds the values {format_values(found)}, but no class is given for {format_values(stray)} "
                f"(known: {format_values(self.indices)}). Correct the mask, or name every value with {flag}."
            )

    def to_indices(
        self, mask: np.ndarray | Runs, where: object = "The mask", flag: str = "--mask-values"
    ) -> np.ndarray:
        runs = mask if isinstance(mask, Runs) else Runs.of(mask)
        found = runs.distinct()
        self.check(found, where, flag)
        indices = np.array([self.indices[value] for value in found], dtype=np.uint8)
        return runs.holding(indices[np.searchsorted(found, runs.values)]).array()


class MaskSurvey:
    """Looks at each mask of a set, and then decides their coding.

    Example:
        `survey = MaskSurvey()`, `survey.add(read_mask(path), path)` for each mask, and then `survey.coding()`.
    """

    def __init__(self) -> None:
        self.values: set[int] = set()
        self._volumes = False
        # Of the masks with more than one value: the value that fills most of each one's edge, if any does.
        self._surrounds: Counter[int | None] = Counter()
        self._enclosed: dict[int, object] = {}
        self._lock = threading.Lock()

    def add(self, stored: np.ndarray, where: object, values: list[int] | None = None) -> list[int]:
        """Returns the mask's values, which a caller that has them may pass."""
        values = Runs.of(stored).distinct() if values is None else values
        long = [axis for axis, side in enumerate(stored.shape) if side > 1]
        faces = [stored[(*[slice(None)] * axis, end)].ravel("K") for axis in long for end in (0, -1)]
        edge = np.concatenate(faces or [stored.ravel()])
        commonest = int(np.partition(edge, len(edge) // 2)[len(edge) // 2])  # A majority holds the median.
        share = np.count_nonzero(edge == commonest) / len(edge)
        with self._lock:
            self.values.update(values)
            self._volumes |= len(long) == 3
            if len(values) > 1:
                self._surrounds[commonest if share > 2 / 3 else None] += 1
                if share == 1 and 0 in values:
                    self._enclosed.setdefault(commonest, where)
        return values

    @property
    def surround(self) -> int | None:
        """The value that runs round most masks, as a background does."""
        return next((value for value, n in self._surrounds.items() if 2 * n > self._surrounds.total()), None)

    def coding(self, where: object = "The masks") -> MaskCoding:
        coding = MaskCoding.infer(self.values, where, self._volumes)
        # Where structures often run off the edge, as in patches of tissue, one may well fill the whole of it.
        are_patches = 5 * self._surrounds[None] > self._surrounds.total()
        if value := self.surround or (not are_patches and next(filter(None, self._enclosed), None)):
            which = "most of them" if self.surround else self._enclosed[value]
            raise InputError(
                f"{where} may show black structures on white: {value} and not 0 runs round the edge of {which}. "
                f"Say which is meant, with --mask-values {value}=background,0=NAME or 0=background,{value}=NAME. "
                "If only some masks are so, invert those."
            )
        return coding


def parse_value_names(text: str, flag: str) -> dict[int, str]:
    """Each stored value's name, from the text of `MaskCoding.parse`."""
    names: dict[int, str] = {}
    for pair in filter(str.strip, text.split(",")):
        spelled, _, name = (part.strip() for part in pair.partition("="))
        values = _parse_values(spelled)
        if not name or not values or "=" in name:
            raise InputError(f"Cannot read {pair.strip()!r} in {flag}. Write it like {flag} {_EXAMPLE}")
        if repeated := [value for value in values if names.setdefault(value, name).lower() != name.lower()]:
            raise InputError(f"{flag} gives {format_values(repeated)} to two classes. Give each to one.")
    return names


def structure_key(name: str) -> str:
    """What the spellings of a structure share. A comma or an equals sign cannot be typed in --mask-values."""
    return re.sub(r" ?\+ ?", "+", class_key(name.replace(",", "").replace("=", " ")))


def _parse_fraction(spelled: str, flag: str) -> float:
    with suppress(ValueError):
        if 0 < float(spelled) <= 1:
            return float(spelled)
    raise InputError(f"In {flag}, {FRACTION} is above 0 and at most 1, as in {FRACTION}=0.5.")


def _parse_values(spelled: str) -> range:
    if re.fullmatch(r"#[0-9a-fA-F]{6}", spelled):
        red, green, blue = bytes.fromhex(spelled[1:])
        value = red if red == green == blue else COLOUR + int(spelled[1:], 16)
        return range(value, value + 1)
    if match := re.fullmatch(r"(-?\d{1,9})(?:\s*\.\.\s*(-?\d{1,9}))?", spelled):
        values = range(int(match[1]), int(match[2] or match[1]) + 1)
        if len(values) <= _LONGEST_RANGE:
            return values
    return range(0)
