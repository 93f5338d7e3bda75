"""A few images from each domain with their masks outlined, to see at a glance whether they were read rightly."""

import io
import math
from collections import defaultdict
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps, PngImagePlugin

from fairdomain_hf.colours import outline_colour
from fairdomain_hf.data.cases import Case
from fairdomain_hf.data.facts import DatasetFacts
from fairdomain_hf.data.pixels import Pixels
from fairdomain_hf.files import failure_explained, write_file
from fairdomain_hf.images import IGNORE, draw_outlines

_TILE, _LINE, _MARGIN = 192, 14, 4
_COLUMNS, _ROWS, _MOST_DOMAINS = 6, 4, 24
_CAPTION_LETTERS = 34
_MAKER = "fairdomain data inspect"


class ContactSheet:
    def __init__(self, cases: list[Case], facts: DatasetFacts) -> None:
        self._facts = facts
        by_domain = defaultdict(list)
        for case in cases:
            by_domain[case.domain].append(case)
        wanted = _COLUMNS * max(1, _ROWS // max(1, len(by_domain)))
        # Spread evenly through each domain. Only these thumbnails are kept, however large the dataset.
        self._tiles: dict[int, Image.Image | None] = {
            id(members[position]): None
            for members in list(by_domain.values())[:_MOST_DOMAINS]
            for position in np.linspace(0, len(members) - 1, wanted).round().astype(int)
        }

    def offer(self, case: Case, pixels: Pixels) -> None:
        if id(case) not in self._tiles:
            return
        image, mask = pixels.image, pixels.mask
        if case.is_volume:  # its fullest slice, or else its middle one
            shown = int(np.isin(mask, (0, IGNORE)).sum(axis=(1, 2)).argmin()) if mask is not None else len(image) // 2
            image, mask = image[shown], None if mask is None else mask[shown]
        thumbnail = ImageOps.contain(Image.fromarray(image), (_TILE, _TILE))
        if mask is not None:
            thumbnail = Image.fromarray(draw_outlines(thumbnail, mask))
        tile = Image.new("RGB", (_TILE, _TILE + 2 * _LINE), "white")
        tile.paste(thumbnail, ((_TILE - thumbnail.width) // 2, (_TILE - thumbnail.height) // 2))
        captions = [case.file_name[-_CAPTION_LETTERS:], ", ".join(filter(None, [case.domain, case.split, case.label]))]
        for line, caption in enumerate(captions):
            ImageDraw.Draw(tile).text((0, _TILE + line * _LINE), caption, fill="black")
        self._tiles[id(case)] = tile

    def render(self) -> Image.Image | None:
        tiles = [tile for tile in self._tiles.values() if tile is not None]
        if not tiles:
            return None
        width, height, top = tiles[0].width + _MARGIN, tiles[0].height + _MARGIN, _LINE + 2 * _MARGIN
        sheet = Image.new("RGB", (_COLUMNS * width + _MARGIN, top + math.ceil(len(tiles) / _COLUMNS) * height), "white")
        for position, tile in enumerate(tiles):
            sheet.paste(tile, (_MARGIN + position % _COLUMNS * width, top + position // _COLUMNS * height))
        legend = [("Simulated data", (0, 0, 0))] if self._facts.simulated else []
        for index, name in enumerate(self._facts.mask_classes[1:], 1):
            legend.append((name, outline_colour(index)))
        pen, left = ImageDraw.Draw(sheet), float(_MARGIN)
        for name, colour in legend:
            pen.text((left, _MARGIN), name, fill=colour)
            left += pen.textlength(name.replace("\n", " ")) + _LINE
        return sheet


def save_sheet(sheet: Image.Image, folder: Path) -> Path:
    """Write `contact_sheet.png` over an earlier sheet. Beside a user's file of that name, it gets a number."""
    paths = (folder / ("contact_sheet.png" if number == 1 else f"contact_sheet-{number}.png") for number in count(1))
    with failure_explained(folder):
        path = next(path for path in paths if not path.exists() or _is_sheet(path))
    (header := PngImagePlugin.PngInfo()).add_text("Software", _MAKER)
    sheet.save(content := io.BytesIO(), "PNG", pnginfo=header)
    write_file(path, content.getvalue(), private=True)
    return path


def _is_sheet(path: Path) -> bool:
    return path.is_file() and _MAKER.encode() in path.read_bytes()[:100]
