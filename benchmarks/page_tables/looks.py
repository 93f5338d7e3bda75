"""From the benchmark of `predict --reference` and `--looks`."""

import pandas as pd

from page_tables.kept import Table, read_json

_IMAGES = {"ham10000_lesions": "Skin (HAM10000)", "odir_glaucoma": "Fundus (ODIR-5K)", "nih_chest_xray": "Chest (NIH)"}
_MARKS = {"ink": "Four dots of ink", "ruler": "A ruler's ticks", "square": "A white square"}


def unfamiliar() -> Table:
    """The mean share over draws, and the worst draw's."""
    rows = []
    for reference, found in pd.DataFrame(read_json("looks")["unfamiliar"]).groupby("reference", sort=False):
        worst = found["highest"].where(found["images"] == reference, found["lowest"])
        rows.append([_IMAGES[str(reference)], *map("{:.1%} ({:.1%})".format, found["marked"], worst)])
    return [["Reference", *_IMAGES.values()], *rows]


def planted() -> Table:
    report = read_json("looks")
    header = ["Mark", "Specificity with and without it", "Marked images in looks of their own"]
    rows = [
        [
            _MARKS[each["mark"]],
            f"{each['specificity_marked']:.2f}, {each['specificity_others']:.2f}",
            f"{each['in_their_look']:.0%}",
            *(f"{each[way] * report['draws']:.0f} of {report['draws']}" for way in ("confirmed", "confirmed_by_plan")),
        ]
        for each in report["looks"]
    ]
    return [[*header, "Confirmed with every label", "With 600 planned labels"], *rows]
