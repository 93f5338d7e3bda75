"""What `adapt` gains for a classifier on real shifts, over draws of a few labels.

    python benchmarks/last_layer.py --real-data FOLDER --cache FOLDER [--shifts NAME ...] [--shuffled]

The model is a logistic head on a frozen ResNet-18, or with `--run` a run's own. The encoder passes over each image
once. `adapt` then gets the same head behind a table of those embeddings, and pictures that only name a row, so every
other step is the command's own. Labels are drawn from the target's `train` split, and scores are taken on its `test`.
Those named `rest` are taken on all its cases that got no label in the draw.
"""

import argparse
import contextlib
import io
import json
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import datasets
import numpy as np
import pandas as pd
import torch
from PIL import Image
from reports import keep
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve
from torch import nn
from transformers import ViTImageProcessorPil

import fairdomain_hf
from fairdomain_hf.inference.embeddings import recorded_embeddings
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.models import present
from fairdomain_hf.scoring.cases.decision import DecisionRule
from fairdomain_hf.tasks import CLASSIFICATION

RESULTS = Path(__file__).parent / "results" / "last_layer.json"
ENCODER, SIDE = "microsoft/resnet-18", 8
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
SKIN, LUNGS, PHOTOS = "ham10000_lesions", "shenzhen_montgomery_lungs", "fitzpatrick17k_skin"
FINDINGS = tuple(f"label:{name}" for name in ("atelectasis", "effusion", "infiltration", "consolidation"))


class Shift(NamedTuple):
    folder: str
    source: str
    target: str
    labels: int
    attributes: tuple[str, ...] = ("sex", "age")
    table: str = "metadata.csv"
    columns: tuple[str, ...] = ("label",)
    is_cropped: bool = True  # as the encoder's own processor does it


SHIFTS = {
    "dermatoscope": Shift(SKIN, "vidir_modern", "rosendahl", 80),
    "tuberculosis": Shift(LUNGS, "shenzhen", "montgomery", 40),
    "tuberculosis, uncropped": Shift(LUNGS, "shenzhen", "montgomery", 40, is_cropped=False),
    "atlas": Shift(PHOTOS, "dermaamin", "atlas_dermatologico", 80, ("skin_tone",)),
    "dark skin": Shift(PHOTOS, "light", "dark", 80, (), "by_skin_type.csv"),
    # No default was chosen on the following.
    "view": Shift("nih_chest_xray", "pa", "ap", 80, table="any_finding.csv"),
    "view, findings": Shift("nih_chest_xray", "pa", "ap", 160, columns=FINDINGS),
}


class Frozen(nn.Module):
    """A head behind the embeddings. A picture's red and green give its row."""

    def __init__(self, embeddings: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> None:
        super().__init__()
        self.embeddings, self.head = torch.from_numpy(embeddings), nn.Linear(*weights.shape[::-1])
        self.head.load_state_dict({"weight": torch.from_numpy(weights), "bias": torch.from_numpy(bias)})

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        red, green, _ = (255 * pixels[:, :, 0, 0]).round().long().T
        return self.head(self.embeddings[(256 * red + green) % len(self.embeddings)])

    @torch.no_grad()
    def scores(self) -> np.ndarray:
        logits = self.head(self.embeddings).double()
        return logits.sigmoid().numpy()


@dataclass(frozen=True)
class Study:
    shift: Shift
    options: argparse.Namespace

    @cached_property
    def table(self) -> pd.DataFrame:
        table = pd.read_csv(self.options.real_data / self.shift.folder / self.shift.table, dtype={"patient_id": str})
        table = table[table["domain"].isin([self.shift.source, self.shift.target])]
        if self.options.run:  # its head is trained already
            table = table[(table["domain"] == self.shift.target) | (table["split"] == "test")]
        return table.reset_index(drop=True)

    @cached_property
    def truth(self) -> np.ndarray:
        return self.table[list(self.shift.columns)].to_numpy(int)

    def rows(self, domain: str, split: str) -> np.ndarray:
        return np.flatnonzero((self.table["domain"] == domain) & (self.table["split"] == split))

    @cached_property
    def embeddings(self) -> np.ndarray:
        shift, run = self.shift, self.options.run
        path = self.options.cache / f"{shift.folder}-{run.name if run else 'cropped' if shift.is_cropped else 'whole'}"
        path = path.with_suffix(".npz")
        known = dict(zip(*np.load(path).values(), strict=True)) if path.exists() else {}
        if lacking := [name for name in self.table["file_name"] if name not in known]:
            processor = None if run or shift.is_cropped else ViTImageProcessorPil(**IMAGENET)
            predictor = Predictor.load(run or ENCODER, "cpu", processor)
            with recorded_embeddings(predictor.model) as found:
                for names in np.array_split(lacking, 1 + len(lacking) // 16):
                    predictor.run(predictor.processor([self.options.real_data / shift.folder / each for each in names]))
            known |= zip(lacking, np.concatenate(found.passes), strict=True)
            np.savez(path, list(known), list(known.values()))
        return np.array([known[name] for name in self.table["file_name"]])

    @cached_property
    def head(self) -> tuple[np.ndarray, np.ndarray]:
        if self.options.run:
            layer = present(self.options.run)[0].head
            return tuple(np.diff(each.detach().numpy(), axis=0) for each in (layer.weight, layer.bias))
        train, validation = (self.rows(self.shift.source, split) for split in ("train", "validation"))
        mean, spread = self.embeddings[train].mean(0), self.embeddings[train].std(0)
        inputs, heads = (self.embeddings - mean) / spread, []
        for labels in self.truth.T:
            penalties = [0.001, 0.01, 0.1, 1] if self.options.head == "tuned" else [1]
            fits = [LogisticRegression(C=each, max_iter=1000).fit(inputs[train], labels[train]) for each in penalties]
            merits = [roc_auc_score(labels[validation], each.decision_function(inputs[validation])) for each in fits]
            heads.append(fits[np.argmax(merits)])
        weights = np.concatenate([each.coef_ for each in heads]) / spread
        return weights, np.concatenate([each.intercept_ for each in heads]) - weights @ mean

    def draw(self, seed: int) -> tuple[datasets.Dataset, np.ndarray]:
        """The target's training rows, of which some patients keep their labels, and the rows of those."""
        rng, rows = np.random.default_rng([self.options.seed, seed]), self.rows(self.shift.target, "train")
        patients = self.table["patient_id"][rows]
        chosen = patients.isin(rng.permutation(patients.unique())[: self.shift.labels]).to_numpy()
        rows = np.concatenate([rows[chosen], rng.permutation(rows[~chosen])[:256]])  # `adapt` reads no more
        labels = self.truth[rows[: chosen.sum()]]
        labels = (rng.permutation(labels) if self.options.shuffled else labels).T.tolist()
        columns = {
            name: each + [None] * (len(rows) - len(each)) for name, each in zip(self.shift.columns, labels, strict=True)
        }
        frame = self.table.loc[rows, ["patient_id", *self.shift.attributes]].reset_index(drop=True)
        pictures = [Image.new("RGB", (SIDE, SIDE), (*divmod(row, 256), 0)) for row in rows.tolist()]
        others = frame.astype(object).where(frame.notna(), None).to_dict("list")
        return datasets.Dataset.from_dict({"image": pictures, **columns, **others}), rows[: chosen.sum()]

    def scored(self, module: Frozen, rule: DecisionRule | None) -> dict[str, float]:
        scores, (source, target) = module.scores(), (self.rows(name, "test") for name in self.shift[1:3])
        thresholds = [each.threshold for each in rule.classes.values()] if rule else 0.5
        called, truth = scores[target] >= thresholds, self.truth[target] == 1
        found = {
            "sensitivity": ((called & truth).sum(0) / truth.sum(0)).mean(),
            "specificity": ((~called & ~truth).sum(0) / (~truth).sum(0)).mean(),
        }
        found |= self.ranking(scores, target, "") | self.ranking(scores, source, "source_")
        return {name: round(float(value), 4) for name, value in found.items()}

    def ranking(self, scores: np.ndarray, rows: np.ndarray, prefix: str) -> dict[str, float]:
        false_alarms, found_cases, _ = roc_curve(self.truth[rows, 0], scores[rows, 0], drop_intermediate=False)
        return {
            f"{prefix}auc": round(roc_auc_score(self.truth[rows], scores[rows]), 4),
            f"{prefix}specificity_at_90": round(1 - false_alarms[found_cases >= 0.9][0], 4),
        }

    def adapted(self, seed: int) -> dict:
        module, findings = Frozen(self.embeddings, *self.head), [name[6:] for name in self.shift.columns if name[6:]]
        model = fairdomain_hf.wrap(module, CLASSIFICATION.with_findings(bool(findings)), findings or ["0", "1"], SIDE)
        data, labelled = self.draw(seed)
        rest = np.setdiff1d(np.flatnonzero(self.table["domain"] == self.shift.target), labelled)
        before = self.ranking(module.scores(), rest, "before_rest_")
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            flags = {"attributes": self.shift.attributes, "blank_labels": "ignore", "seed": seed}
            outcome = fairdomain_hf.adapt(model, data, Path(folder) / "out", **flags)
            rule = present(outcome.folder, module=module)[0].decision_rule  # which loads the new weights
        objections = [each["objection"] for each in outcome.record["candidates"] if each["objection"]]
        found = self.scored(module, rule) | before | self.ranking(module.scores(), rest, "rest_")
        return {"decision": outcome.decision, "objection": min(objections, default=None), **found}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--real-data", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True, help="a folder for the embeddings")
    parser.add_argument("--shifts", nargs="+", choices=SHIFTS, default=list(SHIFTS))
    parser.add_argument("--head", choices=["tuned", "plain"], default="tuned", help="plain has scikit-learn's C=1")
    parser.add_argument("--run", type=Path, help="a classifier of ours that was trained on the one shift's source")
    parser.add_argument("--shuffled", action="store_true")
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=RESULTS, help="rows that it holds already are kept")
    options = parser.parse_args()
    datasets.disable_progress_bars()
    for name in options.shifts:
        study = Study(SHIFTS[name], options)
        facts = {"shift": name, "model": "erm" if options.run else options.head, "shuffled": options.shuffled}
        found = facts | {
            "labels": study.shift.labels,
            "before": study.scored(Frozen(study.embeddings, *study.head), None),
            "after": pd.DataFrame(map(study.adapted, range(options.draws))).replace(np.nan, None).to_dict("list"),
        }
        rows = [*(json.loads(options.output.read_text())["rows"] if options.output.exists() else []), found]
        keep({"rows": list({tuple(row[key] for key in facts): row for row in rows}.values())}, options.output)
