"""Picture an eye as one of two devices would."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from fairdomain_hf.data.simulator.anatomy import Eye

# At disparity 1: the share of the cup's radius that is not pale, and how much darker the fundus and its ring are.
_PALLOR_SHORTFALL = 0.4
_PIGMENT_DARKENING = 0.4
_RING_DARKENING = 0.6
_SUPERSAMPLING = 3


@dataclass(frozen=True)
class Device:
    disc_radius: float  # as a share of the image's side
    fundus: float  # brightness of each tissue, 0 to 1
    rim: float
    cup: float
    fibres: float  # strength of the nerve fibres' streaks
    vessel_darkness: float
    vessel_width: float
    vessel_reflex: float  # the bright line along a vessel
    vignette: float
    tilt: float  # of the lighting
    blur: float  # as a share of the image's side
    speckle: float  # noise that grows with brightness
    scan_lines: float
    noise: float


DEVICES = {
    "en-face": Device(
        disc_radius=0.27,
        fundus=0.33,
        rim=0.57,
        cup=0.86,
        fibres=0.16,
        vessel_darkness=0.62,
        vessel_width=0.95,
        vessel_reflex=0.0,
        vignette=0.05,
        tilt=0.05,
        blur=0.003,
        speckle=0.09,
        scan_lines=0.035,
        noise=0.005,
    ),
    "slo": Device(
        disc_radius=0.225,
        fundus=0.48,
        rim=0.64,
        cup=0.81,
        fibres=0.04,
        vessel_darkness=0.40,
        vessel_width=1.1,
        vessel_reflex=0.6,
        vignette=0.42,
        tilt=0.18,
        blur=0.005,
        speckle=0.0,
        scan_lines=0.0,
        noise=0.016,
    ),
}
MODALITIES = tuple(DEVICES)


@dataclass(frozen=True)
class View:
    """Where the eye lies in the frame. Points are x + iy, and the frame runs from 0 to 1."""

    centre: complex
    pose: complex  # a disc radius, turned by the tilt of the head
    mirrored: bool

    def to_frame(self, points: np.ndarray) -> np.ndarray:
        return self.centre + self.pose * (-points.conj() if self.mirrored else points)

    def to_eye(self, points: np.ndarray) -> np.ndarray:
        turned = (points - self.centre) / self.pose
        return -turned.conj() if self.mirrored else turned


def photograph(
    eye: Eye, modality: str, size: int, disparity: float, stream: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """An 8-bit image and its mask. `disparity` changes the image alone, and draws nothing from the stream."""
    device = DEVICES[modality]
    radius = device.disc_radius * eye.scale * stream.uniform(0.95, 1.05)
    pose = complex(radius * np.exp(1j * stream.normal(0, 0.08)))
    view = View(complex(*stream.uniform(0.43, 0.57, 2)), pose, eye.side == "left")
    axis = (np.arange(size, dtype=np.float32) + 0.5) / size
    frame = axis + 1j * axis[:, None]
    points = view.to_eye(frame)
    disc, cup = (outline.radius_at(points.real, points.imag) for outline in (eye.disc, eye.cup))
    mask = (disc <= 1) * (1 + (cup <= 1)).astype(np.uint8)

    fundus = _fundus(eye, device, points, disc, disparity, stream)
    pallor = _inside(cup, 1 - _PALLOR_SHORTFALL * disparity, softness=0.075)
    head = device.rim + (device.cup - device.rim) * pallor + 0.015 * _mottle(size, 20, stream)
    tissue = fundus + (head - fundus) * _inside(disc, 1, softness=0.025)
    tissue *= 1 - device.vessel_darkness * (1 - 0.35 * pallor) * _vessel_shadows(eye, device, view, size)
    return _record(tissue, device, frame, stream), mask


def _fundus(
    eye: Eye, device: Device, points: np.ndarray, disc: np.ndarray, disparity: float, stream: np.random.Generator
) -> np.ndarray:
    size, angle = len(disc), np.angle(points)
    level = device.fundus * (1 - 0.08 * eye.pigment) * (1 - _PIGMENT_DARKENING * disparity)
    texture = 0.05 * _mottle(size, 6, stream) + 0.025 * _mottle(size, 24, stream)
    # Nerve fibres fan out from the disc, thickest above and below it.
    streaks = stream.normal(0, 0.4, 121).astype(np.float32)[((angle / np.pi + 1) * 60).astype(int)]
    fibres = device.fibres * (np.sin(angle) ** 2 + streaks) / np.maximum(disc, 1)
    defect = 0.14 * eye.glaucoma * np.exp(-(((angle - eye.defect_angle) / 0.2) ** 2))
    beside_disc = np.exp(-(((disc - 1.1) / 0.13) ** 2))
    crescent = 0.18 * eye.atrophy * np.maximum(-np.cos(angle), 0)
    return level * (1 + texture + fibres - defect) * (1 + beside_disc * (crescent - 0.09 - _RING_DARKENING * disparity))


def _vessel_shadows(eye: Eye, device: Device, view: View, size: int) -> np.ndarray:
    side = size * _SUPERSAMPLING
    canvas = Image.new("L", (side, side))
    pen = ImageDraw.Draw(canvas)
    for vessel in sorted(eye.vessels(), key=lambda vessel: vessel.width):
        course = (view.to_frame(vessel.points) * side).view(np.float64).tolist()
        width = vessel.width * device.vessel_width * abs(view.pose) * side
        shade = 255 if vessel.is_vein else 195
        for start, taper in ((0, 1.0), (16, 0.85), (32, 0.7)):
            pen.line(course[start : start + 20], fill=shade, width=max(1, round(width * taper)))
        if device.vessel_reflex and vessel.width > 0.08:
            pen.line(course, fill=round(shade * (1 - device.vessel_reflex)), width=max(1, round(width / 4)))
    return np.asarray(canvas.reduce(_SUPERSAMPLING), dtype=np.float32) / 255


def _record(tissue: np.ndarray, device: Device, frame: np.ndarray, stream: np.random.Generator) -> np.ndarray:
    size = len(tissue)
    offset = frame - complex(*stream.uniform(0.42, 0.58, 2))
    across, down = stream.uniform(-device.tilt, device.tilt, 2).tolist()
    light = 1 - 2 * device.vignette * np.abs(offset) ** 2 + 2 * (across * offset.real + down * offset.imag)
    image = gaussian_filter(tissue * light * stream.uniform(0.92, 1.08), device.blur * size)
    image *= 1 + device.scan_lines * stream.standard_normal((size, 1), dtype=np.float32)
    image += (device.speckle * image + device.noise) * stream.standard_normal(image.shape, dtype=np.float32)
    return (image.clip(0, 1) * 255).round().astype(np.uint8)


def _inside(radius: np.ndarray, edge: float, softness: float) -> np.ndarray:
    """1 well inside the edge, a half on it, and 0 well outside."""
    return 0.5 - 0.5 * np.tanh((radius - edge) / (2 * softness))


def _mottle(size: int, patches: int, stream: np.random.Generator) -> np.ndarray:
    coarse = Image.fromarray(stream.standard_normal((patches, patches), dtype=np.float32))
    return np.asarray(coarse.resize((size, size), Image.Resampling.BICUBIC))
