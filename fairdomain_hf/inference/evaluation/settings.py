"""The settings of `fairdomain evaluate`, and the cases that they choose."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from datasets import DatasetDict, concatenate_datasets

from fairdomain_hf.data import describe
from fairdomain_hf.data.cases import SPLITS
from fairdomain_hf.data.options import LoaderOptions
from fairdomain_hf.data.selecting import (
    is_labelled,
    metadata,
    named_domains,
    refuse_absent_attributes,
    sources_and_targets,
)
from fairdomain_hf.errors import InputError
from fairdomain_hf.inference.auditing import EVERY_SPLIT, AuditPlan
from fairdomain_hf.inference.class_map import ClassMap
from fairdomain_hf.inference.evaluation.protocols import parse_protocols
from fairdomain_hf.inference.model_inputs import checked_prompt_column
from fairdomain_hf.models import SEGMENTATION
from fairdomain_hf.prompts import SRCPSettings
from fairdomain_hf.scoring.cases import check_attributes
from fairdomain_hf.scoring.settings import MAX_RESAMPLES, MIN_RESAMPLES
from fairdomain_hf.scoring.settings import Settings as AuditSettings
from fairdomain_hf.settings import Checked, setting
from fairdomain_hf.tables.cells import parse_pairs
from fairdomain_hf.tables.groups import Bins, parse_bins, parse_names

REWRITE_SEED = 104_729  # far from the seeds that people train with


@dataclass
class InferenceSettings(Checked):
    """What `evaluate` and `predict` share."""

    prompt_column: str | None = setting(None, "the column that holds the prompts, in place of text")
    withhold: str | None = setting(None, "attributes that the model is to get as unknown, such as race")
    batch_size: int | None = setting(None, "by default it follows the model's image size", low=1)
    device: str | None = setting(None, "cpu, cuda or cuda:1; by default the GPU, if there is one")


@dataclass
class EvaluationSettings(SRCPSettings, LoaderOptions, InferenceSettings):
    split: str = setting("test", "all is for data that the model never trained on", choices=(*SPLITS, EVERY_SPLIT))
    domains: str | None = setting(None, "the domains to score, such as a,b; by default all")
    source: str | None = setting(None, "the domains to compare from")
    target: str | None = setting(None, "the domains to compare to")
    attributes: str | None = setting(None, "what to audit, such as sex,age,race*sex; by default what the model reads")
    bins: str | None = setting(None, "where to cut numbers into groups, such as age=40,60,80;weight=70")
    label_map: str | None = setting(None, "the model's class for each of the data's, such as lesion=cup,disc=rim+cup")
    protocols: str | None = setting(None, "some of prompts,attributes,dafn, or none; by default all that apply")
    resamples: int = setting(1000, "the resamples behind each interval", low=MIN_RESAMPLES, high=MAX_RESAMPLES)
    seed: int = setting(0, "the seed of the resamples, the shuffle and the swap")
    srcp_seed: int = setting(REWRITE_SEED, "the seed of the rewrites; keep it apart from training's")

    def __post_init__(self) -> None:
        super().__post_init__()
        parse_protocols(self.protocols)
        parse_pairs(self.label_map)
        self.cuts()

    def rewriting(self) -> SRCPSettings:
        """SRCP's settings alone, since its cache is keyed on all that it is given."""
        return SRCPSettings(**{entry.name: getattr(self, entry.name) for entry in fields(SRCPSettings)})

    def cuts(self) -> Bins:
        return parse_bins(self.bins.split(";") if self.bins else None)


def plan_evaluation(
    settings: EvaluationSettings, data: DatasetDict, task: str, model_classes: Sequence[str], where: str = "The data"
) -> AuditPlan:
    """Refuse all that can be refused without the model's weights. `where` names the data in messages."""
    facts, segments = describe(data), task == SEGMENTATION
    if settings.split not in (*data, EVERY_SPLIT):
        raise InputError(f"{where} has no {settings.split} split. Choose --split {' or '.join([*data, EVERY_SPLIT])}.")
    rows = concatenate_datasets(list(data.values())) if settings.split == EVERY_SPLIT else data[settings.split]
    domain_of = metadata(rows)["domain"]
    every_domain = sorted(set(domain_of))
    scored = f"{where}, under --split {settings.split},"
    domains = named_domains("--domains", settings.domains, every_domain, scored) or every_domain
    sources, targets = sources_and_targets(
        settings.source, settings.target, domains, facts.default_target, "What is scored"
    )

    label = "mask" if segments else "label"
    chosen = domain_of.isin(domains).to_numpy()
    labelled = is_labelled(rows, label)
    if not (chosen & labelled).any():
        raise InputError(f"{where} has no {label} to score in {', '.join(domains)} under --split {settings.split}.")
    rows = rows.select(np.flatnonzero(chosen & labelled))
    frame, attributes, bins = metadata(rows), parse_names(settings.attributes), settings.cuts()
    refuse_absent_attributes(attributes, facts.attributes, where)
    named = frame.set_index("file_name", drop=False)
    named.attrs["path"] = where
    check_attributes(named, AuditSettings(attributes, {name: list(edges) for name, edges in bins.items()}))
    if settings.prompt_column:
        checked_prompt_column(frame, settings.prompt_column, where)
    data_classes = facts.mask_classes if segments else facts.label_classes
    return AuditPlan(
        rows=rows,
        facts=facts,
        classes=ClassMap.between(data_classes, model_classes, segments, settings.label_map, facts.positive_label),
        split=settings.split,
        unlabelled=int((chosen & ~labelled).sum()),
        attributes=attributes,
        bins=bins,
        sources=sources,
        targets=targets,
        resamples=settings.resamples,
        seed=settings.seed,
    )
