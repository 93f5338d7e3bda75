"""The cohort's settings, and its patients."""

from dataclasses import asdict, dataclass

import numpy as np

from fairdomain_hf.data.simulator.anatomy import Eye, draw_eye
from fairdomain_hf.data.simulator.imaging import MODALITIES, photograph
from fairdomain_hf.data.simulator.notes import write_notes
from fairdomain_hf.errors import InputError
from fairdomain_hf.tables.flags import parse_pairs

# Percentages of FairDomain's segmentation cohort (Tian et al., 2024).
SHARES = {
    "gender": {"female": 58.5, "male": 41.5},
    "race": {"asian": 9.2, "black": 14.7, "white": 76.1},
    "ethnicity": {"non-hispanic": 90.6, "hispanic": 3.7, "unknown": 5.7},
    "language": {"english": 92.4, "spanish": 1.5, "other": 1.0, "unknown": 5.1},
    "maritalstatus": {
        "married or partnered": 57.7,
        "single": 27.1,
        "divorced": 6.8,
        "legally separated": 0.8,
        "widowed": 5.2,
        "unknown": 2.4,
    },
}
AGE_MEAN, AGE_DEVIATION = 60.3, 16.5
AFFECTED_RACE = "black"
# In turn rather than by a hash, so that four patients already fill every split.
_SPLIT_CYCLE = ("train", "test", "train", "validation", "train", "train", "test", "train", "train", "train")
_LIMITS = {"patients": (1, 1_000_000), "size": (16, 2048), "disparity": (0, 1), "seed": (0, 2**32 - 1)}
_ATTRIBUTES, _ANATOMY, _NOTES, _FIRST_MODALITY = range(4)


@dataclass(frozen=True)
class Patient:
    name: str
    split: str
    attributes: dict[str, str]
    eye: Eye
    note: str
    summary: str

    @property
    def diagnosis(self) -> str:
        return "glaucoma" if self.eye.glaucoma else "normal"


@dataclass(frozen=True)
class Cohort:
    patients: int = 400
    size: int = 128
    disparity: float = 0.5
    seed: int = 0

    def __post_init__(self) -> None:
        for name, (low, high) in _LIMITS.items():
            if not low <= getattr(self, name) <= high:
                raise InputError(f"The simulated cohort's {name} is {getattr(self, name)}. Choose {low} to {high}.")

    def __str__(self) -> str:
        return "simulated:" + ",".join(f"{name}={value}" for name, value in asdict(self).items())

    @classmethod
    def parse(cls, name: str) -> "Cohort":
        """Read `simulated`, or `simulated:` and any of the settings."""
        settings = parse_pairs(name.partition(":")[2].lower())
        try:
            disparity = float(settings.pop("disparity", cls.disparity))
            return cls(disparity=disparity, **{key: int(value) for key, value in settings.items()})
        except InputError:
            raise
        except (TypeError, ValueError):
            raise InputError(f"Cannot read {name!r}. Write it like {cls()}, leaving out any setting.") from None

    def patient(self, index: int) -> Patient:
        attributes, eye = self._attributes(index), draw_eye(self._stream(index, _ANATOMY))
        note, summary = write_notes(attributes, eye, self._stream(index, _NOTES))
        return Patient(f"sim_{index + 1:05d}", _SPLIT_CYCLE[index % len(_SPLIT_CYCLE)], attributes, eye, note, summary)

    def draw(self, index: int, modality: str) -> tuple[np.ndarray, np.ndarray]:
        """A patient's image, and its mask of 0 background, 1 rim and 2 cup."""
        disparity = self.disparity if self._attributes(index)["race"] == AFFECTED_RACE else 0.0
        stream = self._stream(index, _FIRST_MODALITY + MODALITIES.index(modality))
        return photograph(draw_eye(self._stream(index, _ANATOMY)), modality, self.size, disparity, stream)

    def _stream(self, index: int, purpose: int) -> np.random.Generator:
        """Randomness of its own for each patient and purpose, so that nothing depends on what else was drawn."""
        return np.random.default_rng([self.seed, index, purpose])

    def _attributes(self, index: int) -> dict[str, str]:
        stream = self._stream(index, _ATTRIBUTES)
        attributes = {"age": f"{min(max(stream.normal(AGE_MEAN, AGE_DEVIATION), 18), 100):.1f}"}
        for name, shares in SHARES.items():
            edges = np.cumsum(list(shares.values()))
            attributes[name] = list(shares)[int(np.searchsorted(edges, stream.uniform(0, edges[-1])))]
        return attributes
