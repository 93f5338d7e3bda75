"""The settings of `predict`, `evaluate` and `export`. Reading and refusing them needs no torch."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from fairdomain_hf.data.options import HEADERS_HELP, LoaderOptions
from fairdomain_hf.errors import InputError
from fairdomain_hf.prompts.settings import SRCPSettings
from fairdomain_hf.scoring.settings import AuditOptions, Threshold, read_fixed_threshold
from fairdomain_hf.settings import Checked, setting
from fairdomain_hf.tables.flags import parse_bins, parse_columns, parse_names, parse_pairs, parse_window

SPLITS, EVERY_SPLIT = ("train", "validation", "test"), "all"
MODEL_HELP = "a run's folder, or the folder or Hub id of any image segmenter or classifier"
THRESHOLD_HELP = "a classifier's lowest positive score, a saved rule, or none (default: the model's own rule)"
NONE = "none"
NEEDS = {"prompts": "reads text", "attributes": "reads attributes", "dafn": "has DAFN"}
REWRITE_SEED = 104_729  # far from the seeds that people train with


def parse_protocols(names: str | list[str]) -> list[str]:
    chosen = parse_names(names)
    if chosen != [NONE] and (not chosen or set(chosen) - NEEDS.keys()):
        raise InputError(f"--protocols is {names!r}. It takes {NONE}, or some of: {', '.join(NEEDS)}.")
    return chosen


def _device(device: Any) -> str:
    if not re.fullmatch(r"(cpu|cuda|mps|xpu|npu)(:\d+)?", name := str(device).strip().lower()):
        raise InputError(f"--device {device} is no device. Leave it out, or write cpu, cuda:1 or mps.")
    return name


@dataclass
class InferenceSettings(Checked):
    """What `evaluate` and `predict` share."""

    prompt_column: str | None = setting(None, "the column that holds the prompts, in place of text")
    withhold: list[str] | None = setting(None, "attributes that the model is to get as unknown", read=parse_names)
    batch_size: int | None = setting(None, "by default it follows the model's image size", low=1)
    device: str | None = setting(None, "cpu, cuda:1 or mps; by default the GPU, if there is one", read=_device)


@dataclass
class PredictionSettings(InferenceSettings):
    columns: dict[str, str] | None = setting(
        None, "the table's own names for our columns, such as file_name=path", read=parse_columns
    )
    split: str | None = setting(None, "predict only the table's rows of this split", choices=SPLITS)
    patient: dict[str, str] | None = setting(
        None, "attributes for the images that have none of their own, such as sex=F,age=71", read=parse_pairs
    )
    text: str | None = setting(None, "the prompt of the images that have none of their own")
    window: str | None = setting(None, "for CT and a model that stores none, the centre and width", read=parse_window)
    grey_scaling: str | None = setting(None, "how deep images become 8-bit, for a model that stores no such rule")
    positive_label: str | None = setting(None, "which of a classifier's two classes is the positive one")
    threshold: Threshold = setting(None, THRESHOLD_HELP, read=read_fixed_threshold)
    outlines: bool = setting(False, "also save each image with the outlines of its mask")
    dicom_seg: bool = setting(False, "also save each mask as a DICOM SEG, which carries its patient's name and id")
    reference: Any = setting(
        None, "a folder or table of usual scans; images unlike them are unfamiliar", read=lambda inputs: inputs
    )
    looks: int | None = setting(None, "cluster the images into so many looks, such as 12", low=2, high=50)
    dicom_headers: bool = setting(True, HEADERS_HELP)


@dataclass
class EvaluationSettings(SRCPSettings, LoaderOptions, AuditOptions, InferenceSettings):
    split: str = setting("test", "all is for data that the model never trained on", choices=(*SPLITS, EVERY_SPLIT))
    domains: list[str] | None = setting(None, "the domains to score, such as a,b; by default all")
    source: list[str] | None = setting(None, "the domains to compare from")
    target: list[str] | None = setting(None, "the domains to compare to")
    attributes: list[str] | None = setting(
        None, "what to audit, such as sex,age,race*sex; by default what the model reads", read=parse_names
    )
    bins: dict[str, list[float]] | None = setting(
        None, "where to cut numbers into groups, such as age=40,60,80;weight=70", read=parse_bins
    )
    label_map: dict[str, str] | None = setting(
        None, "the model's class for each of the data's, such as lesion=cup,disc=rim+cup", read=parse_pairs
    )
    same_patients: bool | None = setting(None, "whether an id that the run trained on means the same person here")
    protocols: list[str] | None = setting(
        None, "some of prompts,attributes,dafn, or none; by default all that apply", read=parse_protocols
    )
    nsd_tolerance: float | None = setting(None, "the millimetres within which borders agree, for the surface Dice")
    skip_missing: bool = setting(False, "go on although cases that a plan chose are still unlabelled")
    full: bool = setting(False, "print every table of the audit")
    seed: int = setting(0, "the seed of the resamples, the shuffle and the swap")
    srcp_seed: int = setting(REWRITE_SEED, "the seed of the rewrites; keep it apart from training's")

    def rewriting(self) -> SRCPSettings:
        """SRCP's settings alone, since its cache is keyed on all that it is given."""
        return SRCPSettings(**{entry.name: getattr(self, entry.name) for entry in fields(SRCPSettings)})


def refuse_model_folder(folder: Path, model: Any) -> None:
    """A model's folder gets published, so patients' rows and pictures stay out of it."""
    if isinstance(model, str | Path):
        given = Path(model).expanduser().resolve()
        for place in (given, given / "model"):
            if (place / "config.json").is_file() and folder.resolve().is_relative_to(place):
                raise InputError(
                    f"{folder} lies in the model's folder, which is for publishing. Choose another --output-dir."
                )
