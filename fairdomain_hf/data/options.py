"""How a dataset is read, as the flags of every command that loads one."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from fairdomain_hf.settings import Checked, setting
from fairdomain_hf.tables.flags import IDS_WITHIN_HELP, parse_columns, parse_mask_values, parse_window

HEADERS_HELP = "take patient_id, sex, age, date, the scanner and view from DICOM files, where no table has them"


@dataclass
class LoaderOptions(Checked):
    mask_values: str | None = setting(
        None, "the class of each stored value, such as 255=background,128=rim,0=cup", read=parse_mask_values
    )
    mask_axes: str | None = setting(
        None, "the order of the axes in a mask without an affine, such as xyz or zyx", formerly="xyz"
    )
    columns: Mapping[str, str] | None = setting(
        None, "the table's own names for our columns, such as label=dx", read=parse_columns
    )
    positive_label: str | None = setting(None, "which of two labels is the positive one")
    blank_labels: str | None = setting(None, "what a finding's empty label means", choices=("negative", "ignore"))
    uncertain_labels: str | None = setting(
        None, "what a finding's label of -1 means", choices=("positive", "negative", "ignore")
    )
    window: str | None = setting(
        None, "for CT, the centre and width of one window for all cases, such as 40,400", read=parse_window
    )
    grey_scaling: str | None = setting(
        None, "how deep images become 8-bit: auto, dicom, volume, or an older model's robust or range", formerly="range"
    )
    format_2_greys: bool = setting(False, "scale CT and DICOM as a run of format 2 began to", formerly=True)
    link_patients: bool = setting(True, "without a patient_id, find patients by subject_id or the like", formerly=False)
    patients_in_paths: bool = setting(
        True, "without any column of ids, find patients by a name or folder in file_name", formerly=False
    )
    dicom_headers: bool = setting(True, HEADERS_HELP, formerly=False)
    ids_within: str | None = setting(None, IDS_WITHIN_HELP)
    prompts: str | None = setting(None, "a table of file_name and text to join on")
    validation_share: float | None = setting(
        None, "without a validation split, the training share to hold out", high=0.5
    )
    split_lists: str | None = setting(None, "for a Harvard set, a folder with train.txt and test.txt")
    race_coding: str | None = setting(None, "for a Harvard set: public (2 is White) or legacy (2 is Asian)")


def loader_keywords(given: Any) -> dict[str, Any]:
    """The keywords for `load_dataset`, from parsed flags or from settings that extend `LoaderOptions`."""
    return {entry.name: getattr(given, entry.name, None) for entry in fields(LoaderOptions)}
