"""Pictures and arrays at their full depth and upright, through Pillow and, where that loses bits, other decoders."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from fairdomain_hf.errors import InputError
from fairdomain_hf.images.decoding import as_picture, check_shape, optional_module, volume_error
from fairdomain_hf.images.geometry import Geometry
from fairdomain_hf.images.grey import from_colour_table
from fairdomain_hf.images.image_file import ImageFile
from fairdomain_hf.images.input_rule import InputRule

# Pillow knows many more, and hands some of them to outside programs.
PILLOW_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
_PNG_BIT_DEPTH_OFFSET = 24
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE = range(4)
_UNSIGNED = 1


class PictureFile(ImageFile):
    suffixes = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".ppm", ".pgm", ".npy")
    is_volume = False

    @cached_property
    def geometry(self) -> Geometry:  # type: ignore[override]
        """From the header, where Pillow can read one."""
        with _opened(self.path) as image:
            if image is None:
                return Geometry(self.path, self.label_values().shape[:3])
            # Pillow has turned a TIFF's size already, and would decode a whole PNG in search of a late tag.
            unturned = image.format != "TIFF" and (image.format != "PNG" or _mentions_exif(image, self.path))
            turned = unturned and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            return Geometry(self.path, (*(image.size[::-1] if turned else image.size), 1))

    def values(self) -> np.ndarray:
        with _opened(self.path) as image:
            return self._stored(_decode(image, self.path, as_labels=False))

    def label_values(self) -> np.ndarray:
        with _opened(self.path) as image:
            values = _decode(image, self.path, as_labels=True)
            if image is not None:
                self.is_lossy = image.format in ("JPEG", "MPO") or "jpeg" in str(image.info.get("compression"))
                self.is_lossy |= image.format == "WEBP" and b"VP8 " in self.path.read_bytes()
                self.palette = image.getpalette() if image.mode == "P" else None
        return self._stored(values)

    def displayed(self, rule: InputRule) -> np.ndarray:
        with _opened(self.path) as image:
            table = _tiff_colour_table(image, self.path) if rule.format_version >= 3 else None
            values = _decode(image, self.path, as_labels=table is not None)
        return rule.picture(values, self.path) if table is None else from_colour_table(table[values], table)

    def _stored(self, picture: np.ndarray) -> np.ndarray:
        self.geometry = Geometry(self.path, (picture.shape[1], picture.shape[0], 1))  # which spares a second opening
        return self.geometry.stored(picture)


def _mentions_exif(image: Image.Image, path: Path) -> bool:
    if image.info.keys() & {"exif", "xmp", "Raw profile type exif"}:
        return True
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - (1 << 16)))
        return b"eXIf" in file.read()


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image | None]:
    """The file with its header checked, or None for an array or a TIFF that Pillow does not know."""
    if path.suffix.lower() == ".npy":
        yield None
        return
    # Given a name instead of a file, Pillow maps an uncompressed TIFF and scrambles one that needs a quarter turn.
    with path.open("rb") as file:
        try:
            image = Image.open(file, formats=PILLOW_FORMATS)
        except UnidentifiedImageError:
            if path.suffix.lower() not in (".tif", ".tiff"):
                raise
            image = None
        if image is not None:
            check_shape((image.height, image.width), path)
            _refuse_stack(image, path)
        yield image


def _decode(image: Image.Image | None, path: Path, as_labels: bool) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        return np.array(as_picture(np.load(path, mmap_mode="r", allow_pickle=False), path))
    if image is None or (isinstance(image, TiffImagePlugin.TiffImageFile) and not _pillow_reads(image)):
        return _decode_deep_tiff(path, as_labels)
    # Pillow keeps only the high byte of 16-bit colour, which leaves a 12-bit image black.
    if image.format == "PNG" and image.mode in ("RGB", "RGBA") and _png_bit_depth(path) > 8:
        stored = optional_module("imagecodecs", path).png_decode(path.read_bytes())
        stored = stored[..., [0, 0, 0, 1]] if stored.shape[2] == 2 else stored
        return _turned_upright(stored, image.getexif().get(ExifTags.Base.Orientation, 1))
    values = decode_pillow(image, path, as_labels)
    if as_labels and isinstance(image, TiffImagePlugin.TiffImageFile) and _photometric(image) == _WHITE_IS_ZERO:
        return 255 - values  # Pillow inverted them.
    return values


def _tiff_colour_table(image: Image.Image | None, path: Path) -> np.ndarray | None:
    """A palette TIFF's colours at their stored depth, with a row for each index."""
    if isinstance(image, TiffImagePlugin.TiffImageFile) and image.mode == "P":
        return np.reshape(image.tag_v2[TiffImagePlugin.COLORMAP], (3, -1)).T
    if image is None and path.suffix.lower() != ".npy":
        with optional_module("tifffile", path).TiffFile(path) as tiff:
            page = tiff.series[0].keyframe
            return page.colormap.T if page.photometric == _PALETTE else None
    return None


def _photometric(image: TiffImagePlugin.TiffImageFile) -> int:
    return image.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION, _WHITE_IS_ZERO)


def _pillow_reads(image: TiffImagePlugin.TiffImageFile) -> bool:
    """Pillow drops the low byte of deep colour, the sign of 8 bits and the inversion of deep grey, and swaps bytes."""
    bits = max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, [1]))
    unsigned = set(image.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, [_UNSIGNED])) == {_UNSIGNED}
    if bits <= 8:
        return unsigned
    plain = _photometric(image) == _BLACK_IS_ZERO and len(image.getbands()) == 1
    return plain and (bits <= 16 if unsigned else image.tag_v2.prefix == b"II")


def decode_pillow(image: Image.Image, where: object, as_labels: bool = False) -> np.ndarray:
    check_shape((image.height, image.width), where)
    image.load()  # This turns a TIFF, and finds a PNG's late tags.
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode == "1":
        image = image.convert("L")
    elif image.mode in ("LA", "PA") or (image.mode == "P" and not as_labels):
        image = image.convert("RGBA")
    elif image.mode in ("CMYK", "YCbCr", "LAB", "HSV"):
        image = image.convert("RGB")
    return np.array(image)


def _refuse_stack(image: Image.Image, path: Path) -> None:
    frames, size = getattr(image, "n_frames", 1), image.size
    if frames == 1 or image.format == "MPO":  # Cameras append previews to a JPEG.
        return
    image.seek(1)
    if image.size == size:  # A smaller second page is a thumbnail.
        raise volume_error(path, f"{frames} frames")
    image.seek(0)


def _png_bit_depth(path: Path) -> int:
    with path.open("rb") as file:
        return file.read(_PNG_BIT_DEPTH_OFFSET + 1)[-1]


def _decode_deep_tiff(path: Path, as_labels: bool) -> np.ndarray:
    with optional_module("tifffile", path).TiffFile(path) as tiff:
        series = tiff.series[0]
        if series.axes not in ("YX", "YXS", "SYX"):
            raise volume_error(path, f"shape {series.shape}")
        sizes = dict(zip(series.axes, series.shape, strict=True))
        check_shape((sizes["Y"], sizes["X"], sizes.get("S", 1)), path)
        stored = np.moveaxis(series.asarray(), 0, -1) if series.axes == "SYX" else series.asarray()
        photometric = series.keyframe.photometric
        if photometric > _PALETTE:
            raise InputError(f"{path} has deep {photometric.name} colours. Save it as grey or RGB.")
        if photometric == _WHITE_IS_ZERO and not as_labels:
            stored = -stored.astype(np.float64)
        elif photometric == _PALETTE and not as_labels:
            stored = series.keyframe.colormap.T[stored]
        return _turned_upright(stored, int(series.keyframe.tags.valueof("Orientation", 1)))


def _turned_upright(stored: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in (5, 6, 7, 8):
        stored = stored.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        stored = stored[:, ::-1]
    return stored[::-1] if orientation in (3, 4, 7, 8) else stored
