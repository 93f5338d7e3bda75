"""One eye's optic nerve head. Lengths are in disc radii, with the disc's centre at 0, x nasal and y inferior."""

from dataclasses import dataclass

import numpy as np

GLAUCOMA_RATIO = 0.6
_VESSEL_STEPS = 24
_VESSEL_STEP = 0.16
# Heading in degrees, turn along the whole course, and width: the four arcades, then the small macular and nasal twigs.
_TRUNKS = ((-98, -62, 0.135), (98, 62, 0.135), (-62, 22, 0.10), (62, -22, 0.10))
_TWIGS = ((-168, 10, 0.04), (165, -10, 0.04), (0, 0, 0.055))


@dataclass(frozen=True)
class Outline:
    """An ellipse with a slightly uneven edge."""

    centre: tuple[float, float]
    radii: tuple[float, float]
    ripples: tuple[float, float, float, float]  # size and phase of a three-lobed and a four-lobed ripple

    def radius_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """0 at the centre, 1 on the outline."""
        across, down = (x - self.centre[0]) / self.radii[0], (y - self.centre[1]) / self.radii[1]
        angle = np.arctan2(down, across)
        third, third_phase, fourth, fourth_phase = self.ripples
        edge = 1 + third * np.cos(3 * angle + third_phase) + fourth * np.cos(4 * angle + fourth_phase)
        return np.sqrt(across * across + down * down) / edge


@dataclass(frozen=True)
class Vessel:
    points: np.ndarray  # x + iy
    width: float
    is_vein: bool


@dataclass(frozen=True)
class Eye:
    side: str
    scale: float  # the disc's size against an average one
    disc: Outline
    cup: Outline
    cup_to_disc: float  # vertical
    glaucoma: bool
    pigment: float  # about -1 to 1
    atrophy: float  # the crescent beside the disc, 0 to 1
    defect_angle: float  # where glaucoma thins the nerve fibres
    vessel_seed: int

    def vessels(self) -> list[Vessel]:
        stream = np.random.default_rng(self.vessel_seed)
        # Vessels leave on the cup's nasal side, so a large cup pushes them aside.
        root = complex(self.cup.centre[0] + 0.45 * self.cup.radii[0], self.cup.centre[1])
        vessels = []
        for heading, turn, width in _TRUNKS:
            apart = stream.choice([-1, 1]) * stream.uniform(7, 15)
            for is_vein, start in ((True, heading + apart), (False, heading - apart)):
                trunk = _grow(root, start, turn, width * (1 if is_vein else 0.72), is_vein, stream)
                fork = int(stream.integers(6, 13))
                onward = np.angle(trunk.points[fork + 1] - trunk.points[fork], deg=True)
                bend = stream.choice([-1, 1]) * stream.uniform(25, 50)
                vessels += [trunk, _grow(trunk.points[fork], onward + bend, 0, 0.6 * trunk.width, is_vein, stream)]
        return vessels + [_grow(root, heading, turn, width, False, stream) for heading, turn, width in _TWIGS]


def draw_eye(stream: np.random.Generator) -> Eye:
    ratio = min(max(stream.normal(0.58, 0.14), 0.3), 0.86)
    # A diagnosis rests on more than the ratio, so cases near the threshold fall either way.
    glaucoma = bool(ratio + stream.normal(0, 0.03) > GLAUCOMA_RATIO)
    width = stream.uniform(0.88, 1.0)
    room = 1 - ratio
    # Cups grow vertically first, and lie towards the temporal side.
    cup_width = width * ratio * (stream.uniform(0.98, 1.1) - 0.18 * ratio)
    cup_centre = (-room * stream.uniform(0, 0.3), room * stream.uniform(-0.2, 0.2))
    return Eye(
        side="right" if stream.random() < 0.5 else "left",
        scale=stream.uniform(0.88, 1.12),
        disc=Outline((0.0, 0.0), (width, 1.0), _ripples(stream, 0.02)),
        cup=Outline(cup_centre, (cup_width, ratio), _ripples(stream, 0.03)),
        cup_to_disc=ratio,
        glaucoma=glaucoma,
        pigment=stream.uniform(-1, 1),
        atrophy=stream.uniform(0, 1) ** 2,
        defect_angle=float(stream.choice([-1, 1])) * stream.uniform(2.0, 2.4),
        vessel_seed=int(stream.integers(2**32)),
    )


def _ripples(stream: np.random.Generator, size: float) -> tuple[float, float, float, float]:
    third, third_phase, fourth, fourth_phase = stream.random(4).tolist()
    return size * third, 2 * np.pi * third_phase, size * fourth / 2, 2 * np.pi * fourth_phase


def _grow(root: complex, heading: float, turn: float, width: float, vein: bool, stream: np.random.Generator) -> Vessel:
    along = np.linspace(0, 1, _VESSEL_STEPS)
    meander = stream.uniform(5, 16) * np.sin(stream.uniform(10, 22) * along + stream.uniform(0, 2 * np.pi))
    headings = heading + stream.normal(0, 6) + (turn + stream.normal(0, 14)) * along**0.7 + meander
    steps = _VESSEL_STEP * np.exp(1j * np.radians(headings))
    return Vessel(root + np.concatenate([[0], np.cumsum(steps)]), width * stream.uniform(0.85, 1.15), vein)
