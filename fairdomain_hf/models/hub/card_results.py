"""The card's results. Only they are ever rewritten, so whatever a user adds to a card stays."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import EvalResult, ModelCard

from fairdomain_hf.errors import InputError
from fairdomain_hf.files import read_json
from fairdomain_hf.models.hub.destination import WEIGHTS_FILE
from fairdomain_hf.reports.audit.findings import summary_of
from fairdomain_hf.reports.audit.tables import LEGEND, class_tables, score_tables
from fairdomain_hf.reports.markup import to_markdown
from fairdomain_hf.reports.wording import metric_name, printable
from fairdomain_hf.scoring.disclosure import MIN_PATIENTS
from fairdomain_hf.scoring.metrics import metric_named
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.tasks import task_named

SECTION = re.compile(r"<!-- results of (\w+)\b.*?<!-- end of results -->", re.DOTALL)
PREDICTION_SWITCHES = {"use_dafn": True, "dafn_statistics": "own"}


@dataclass(frozen=True)
class Results:
    """`report` is an `Audit.to_dict()`. Its notes are left out, as they may name files."""

    report: Record
    split: str
    task: str
    simulated: bool
    has_patient_ids: bool


def read_card(path: str | Path) -> ModelCard:
    try:
        if not (text := Path(path).read_text("utf-8-sig")).strip():
            raise ValueError("it is empty")
        return ModelCard(re.sub(r"(?m)^---[ \t]+$", "---", text))  # a space there would turn the header into text
    except (ValueError, TypeError, yaml.YAMLError) as error:
        raise InputError(
            f"Cannot read the model card {path}: {' '.join(str(error).split())}. It must be UTF-8 text whose header is "
            "YAML. Mend it, or delete it."
        ) from None


def add_results(card: ModelCard, results: Results, folder: Path) -> None:
    """Put the scores of the model in `folder` into its card, in place of any earlier ones."""
    report = results.report
    if "disclosure" not in report:
        raise ValueError("A card is published, so it takes `Audit.to_dict()` with its small groups withheld.")
    notes = [f"Scores on the {results.split} split{' of simulated images' if results.simulated else ''}."]
    if results.split != "test":
        notes.append("These are not test scores: this split may have guided the choice of settings or checkpoint.")
    if not results.has_patient_ids:
        notes.append("Each image counts as a patient. If some share a patient, the intervals are too narrow.")
    notes.append(f"Groups of under {MIN_PATIENTS} patients are not named, and no figure gives their scores back.")
    shown = [*class_tables(report), *score_tables(report), *score_tables(report, "signals")]
    tables = to_markdown(shown, [*summary_of(report).lines, " ".join(notes), LEGEND])
    _set_section(card, f"## Results on the {results.split} split\n\n{tables}", folder)
    card.data["model_name"] = card.data["model_name"] or _config(folder)["architectures"][0]
    card.data["eval_results"] = list(_index(report, results)) or None


def drop_stale_results(card: ModelCard, folder: Path) -> None:
    """Take out the scores if they are not those of the model in `folder`."""
    if (section := SECTION.search(card.text)) and section[1] != _fingerprint(folder):
        _set_section(card, "## Results\n\nNone: the model was changed after the training described here.\n", folder)
        card.data["model_name"] = card.data["eval_results"] = None


def _set_section(card: ModelCard, text: str, folder: Path) -> None:
    section = f"<!-- results of {_fingerprint(folder)}: an audit rewrites this part -->\n{text}<!-- end of results -->"
    replaced, count = SECTION.subn(lambda _: section, card.text, 1)
    card.text = replaced if count else f"{card.text.rstrip()}\n\n{section}\n"


def _config(folder: Path) -> dict[str, Any]:
    return read_json(folder / "config.json")


def _fingerprint(folder: Path) -> str:
    """Of the weights, and of the settings that can be switched on a trained model."""
    with (folder / WEIGHTS_FILE).open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256")
    config = _config(folder)
    digest.update(json.dumps([config.get(name, usual) for name, usual in PREDICTION_SWITCHES.items()]).encode())
    return digest.hexdigest()[:16]


def _index(report: Record, results: Results) -> Iterator[EvalResult]:
    """`model-index`: every overall score, and for Dice and AUC the equity-scaled score and each group's too."""
    data = "simulated" if results.simulated else "undisclosed"
    scores: dict[tuple[str, str, str], tuple[float | None, list[float] | None]] = {}
    for result in report["results"]:
        domain, metric, name, attribute = result["domain"], result["metric"], metric_name(result), result["attribute"]
        scores[domain, metric, name] = result["overall"], result["overall_interval"]
        if attribute and metric_named(metric).is_primary:
            scaled = f"Equity-scaled {name} by {attribute}"
            scores[domain, f"equity_scaled_{metric}", scaled] = result["equity_scaled"], None
            for group, score in result["groups"].items():
                scores[domain, metric, f"{name}, {attribute}: {group}"] = score["value"], score["interval"]
    for (domain, metric, name), (value, interval) in scores.items():
        if value is not None:
            yield EvalResult(
                task_type=task_named(results.task).pipeline,
                dataset_type=data,
                dataset_name=f"{data.capitalize()} images, {printable(domain)}, {results.split} split",
                dataset_config=printable(domain),
                dataset_split=results.split,
                metric_type=metric,
                metric_name=printable(name),
                metric_value=round(value, 4),
                metric_args={"low_95": round(interval[0], 4), "high_95": round(interval[1], 4)} if interval else None,
            )
