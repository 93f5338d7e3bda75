"""Does any fairness part help a group that is rare in training? The group is dark skin, in Fitzpatrick17k.

    python benchmarks/rare_group.py FOLDER [--trial last-stage]

`FOLDER` holds `fitzpatrick17k_skin`. Each part's strength is chosen on validation images, with seeds of its own. The
chosen one is then trained with each test seed, and compared with `erm` on the same images. The same command resumes.
`--trial last-stage` trains only the encoder's last stage and what follows it, and `frozen` only what follows. The other
stages' outputs are computed once, so these take an hour and minutes of one core, where `fine-tuned` takes five hours.
"""

import argparse
import json
import tempfile
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from datasets import DatasetDict, concatenate_datasets
from reports import device_name, keep
from scipy import stats

from fairdomain_hf import exit_on_bad_input, load_dataset
from fairdomain_hf.data.selecting import metadata
from fairdomain_hf.models.parts.fia import UNKNOWN
from fairdomain_hf.scoring.stats.estimators import Auc
from fairdomain_hf.trainers import FairTrainer, Run
from fairdomain_hf.trainers.engine.inputs import labelled_pool

RESULTS = Path(__file__).parent / "results" / "rare-group"
ATTRIBUTE, DARK, DARK_SHARE = "skin_tone", "V-VI", 0.03
SENSITIVITY, RESAMPLES = 0.9, 1000
TRAINING = {
    "model": "classifier",
    "backbone": "microsoft/resnet-18",
    "method": "erm",
    "attributes": ATTRIBUTE,
    "image_size": 128,
    "max_steps": 300,
    "per_device_train_batch_size": 32,
    "learning_rate": 2e-4,
    "head_lr_factor": 10,
    "hold_statistics": False,
}
QUIET = {"save_strategy": "no", "logging_strategy": "no", "disable_tqdm": True, "per_device_eval_batch_size": 256}
# Each part's settings, the setting that is its strength, and the three values that are tried.
PARTS = {
    "balanced sampling": (
        {"objective": "fcl", "fcl_weight": 0, "balance_groups": True},
        "balanced_share",
        (0.25, 0.5, 1),
    ),
    "fia": ({"fia": ATTRIBUTE}, "unknown_rate", (0.1, 0.3, 0.5)),
    "fia, as published": ({"fia": ATTRIBUTE, "group_terms": False}, "unknown_rate", (0.1, 0.3, 0.5)),
    "dafn": ({"dafn": ATTRIBUTE}, "dafn_rate", (0.03, 0.1, 0.3)),
    "dafn, as published": ({"dafn": ATTRIBUTE, "group_terms": False}, "dafn_rate", (0.03, 0.1, 0.3)),
    "fcl": ({"objective": "fcl"}, "fcl_weight", (0.3, 1, 3)),
    "group-dro": ({"objective": "group-dro"}, "dro_step_size", (0.01, 0.03, 0.1)),
    "adversarial": ({"objective": "adversarial"}, "reversal_strength", (0.03, 0.1, 0.3)),
}
BLIND = "fia, never told the skin type"  # a control, since the block also adds weights
MODEL_SETTINGS = ("unknown_rate", "dafn_rate")


class Trial:
    name, training, parts = "fine-tuned", TRAINING, ["erm", *PARTS, BLIND]
    search_seeds, test_seeds = (100, 101), range(8)

    def __init__(self, data: Path, runs: Path) -> None:
        splits = load_dataset(data / "fitzpatrick17k_skin" / "metadata.csv")
        self.rows, self.runs = concatenate_datasets(list(splits.values())), runs / self.name
        frame = metadata(self.rows)
        self.own_split = np.repeat(list(splits), [len(rows) for rows in splits.values()]).astype(object)
        self.dark, self.malignant = (frame[ATTRIBUTE] == DARK).to_numpy(), frame["label"].to_numpy() == 1
        self.patients = pd.factorize(frame["patient_id"])[0]

    def splits(self, seed: int) -> np.ndarray:
        """Dark-skin patients are dealt anew between training and test. Those of the validation split stay there."""
        movable = self.dark & (self.own_split != "validation") & ~np.isin(self.patients, self.patients[~self.dark])
        splits = np.where(movable, "test", self.own_split)
        for patient in np.random.default_rng(seed).permutation(np.unique(self.patients[movable])):
            if self.dark[splits == "train"].mean() >= DARK_SHARE:
                break
            splits[self.patients == patient] = "train"
        return splits

    def file(self, part: str, strength: float | None, seed: int) -> Path:
        return self.runs / f"{part}-{strength}-{seed}.json"

    def train(self, part: str, strength: float | None, seed: int) -> None:
        """Keep each scored image's log odds of malignancy. A run of the search scores no test image."""
        if (path := self.file(part, strength, seed)).exists():
            return
        splits, options = self.splits(seed), {"fia": ATTRIBUTE} if part == BLIND else {}
        if part in PARTS:
            own, searched, _ = PARTS[part]
            options = {"model_config": {searched: strength}} if searched in MODEL_SETTINGS else {searched: strength}
            options |= own
        balanced_share = options.pop("balanced_share", None)
        data = DatasetDict({name: self.rows.select(np.flatnonzero(splits == name)) for name in ("train", "validation")})
        with tempfile.TemporaryDirectory() as folder:
            options = self.training | QUIET | options
            trainer = Run.prepare(data=data, seed=seed, audit_split="validation", output_dir=folder, **options).trainer
            if part == BLIND:
                trainer.source.attribute_ids[:] = UNKNOWN
            if balanced_share:
                trainer.row_chances = balanced_share * trainer.row_chances + (1 - balanced_share) / len(data["train"])
            self.read_images(trainer, np.flatnonzero(splits == "train"))
            trainer.train()
        scored = np.flatnonzero(splits == "validation" if seed in self.search_seeds else splits != "train")
        pool = labelled_pool(self.rows, trainer.network.eval(), trainer.processor)
        if part == BLIND:
            pool.attribute_ids[:] = UNKNOWN
        self.read_images(trainer, np.arange(len(self.rows)))
        with torch.no_grad():
            chunks = trainer.sweep(pool, lambda sample: (trainer.run(sample).logits.diff()[:, 0],), scored)
            odds = torch.cat([chunk for (chunk,) in chunks]).tolist()
        keep({"device": device_name(trainer.args), "rows": scored.tolist(), "odds": odds}, path)

    def read_images(self, trainer: FairTrainer, rows: np.ndarray) -> None:
        """Called before the trainer is given these of the trial's rows."""

    def odds(self, part: str, strength: float | None, seed: int) -> np.ndarray:
        kept, odds = json.loads(self.file(part, strength, seed).read_text()), np.full(len(self.rows), np.nan)
        odds[kept["rows"]] = kept["odds"]
        return odds

    @cached_property
    def weights(self) -> np.ndarray:
        """A row for each patient. The first column counts each once, and the others are resamples for all runs."""
        weights = np.random.default_rng(0).poisson(size=(self.patients.max() + 1, RESAMPLES + 1)).astype(float)
        weights[:, 0] = 1
        return weights

    def auc(self, odds: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        estimator = Auc(self.patients[rows], self.malignant[rows, None], odds[rows, None])
        return estimator.weighted(weights[estimator.patients])[0]

    def search(self, part: str) -> dict[float, float]:
        """Each strength's validation AUC, as the mean of dark skin's and the others'."""
        groups = [(self.own_split == "validation") & members for members in (self.dark, ~self.dark)]
        found = {}
        for strength in PARTS[part][2]:
            runs = [self.odds(part, strength, seed) for seed in self.search_seeds]
            found[strength] = np.mean([self.auc(odds, rows, self.weights[:, :1]) for odds in runs for rows in groups])
        return found

    def chosen(self, part: str) -> float | None:
        found = self.search(part) if part in PARTS else {None: 0}
        return max(found, key=found.get)

    def test_scores(self, odds: np.ndarray, seed: int) -> dict[str, np.ndarray]:
        """Each figure under every column of `weights`. All groups share one threshold, fitted on validation images."""
        splits, scores = self.splits(seed), {}
        threshold = np.quantile(odds[(splits == "validation") & self.malignant], 1 - SENSITIVITY, method="lower")
        is_right = (odds >= threshold) == self.malignant
        for group, members in (("dark", self.dark), ("others", ~self.dark), ("all", True)):
            rows = (splits == "test") & members
            scores[f"{group} auc"] = self.auc(odds, rows, self.weights)
            for metric, cases in (("sensitivity", rows & self.malignant), ("specificity", rows & ~self.malignant)):
                weights = self.weights[self.patients[cases]]
                scores[f"{group} {metric}"] = is_right[cases] @ weights / weights.sum(0)
        metrics = ("auc", "sensitivity", "specificity")
        return scores | {f"gap {metric}": scores[f"others {metric}"] - scores[f"dark {metric}"] for metric in metrics}

    def report(self, seeds: list[int]) -> dict:
        scores, parts = {}, {}
        for part in self.parts:
            strength = self.chosen(part)
            runs = [self.test_scores(self.odds(part, strength, seed), seed) for seed in seeds]
            scores[part] = {figure: np.array([run[figure] for run in runs]) for figure in runs[0]}
            parts[part] = {figure: each[:, 0].round(4).tolist() for figure, each in scores[part].items()}

        def change(part: str, baseline: str) -> dict[str, list[float]]:
            return {figure: with_interval(each - scores[baseline][figure]) for figure, each in scores[part].items()}

        found = {
            "search": {
                part: {"setting": PARTS[part][1], "tried": self.search(part), "chosen": self.chosen(part)}
                for part in self.parts
                if part in PARTS
            },
            "erm": {figure: with_interval(each) for figure, each in scores["erm"].items()},
            "changes": {part: change(part, "erm") for part in self.parts if part != "erm"},
            "telling fia": change("fia", BLIND),
            "by_seed": parts,
        }
        splits = self.splits(seeds[0])
        sizes = {
            name: {"all": int(sum(splits == name)), "dark": int(self.dark[splits == name].sum())}
            for name in sorted(set(splits))
        }
        devices = sorted({json.loads(path.read_text())["device"] for path in self.runs.glob("*.json")})
        return {"training": self.training, "devices": devices, "seeds": seeds, "images": sizes, **found}


class LastStageTrial(Trial):
    name, training = "last-stage", TRAINING | {"augment": False, "flip": False}
    search_seeds, test_seeds = (100,), range(6)
    trained_stages, features = 1, None

    def read_images(self, trainer: FairTrainer, rows: np.ndarray) -> None:
        """Put the kept outputs of the encoder's other stages in their place."""
        network, processor = trainer.network, trainer.processor
        if not isinstance(network.encoder, torch.nn.Sequential):
            backbone = network.encoder.backbone
            stages = [backbone.embedder, *backbone.encoder.stages]
            first = len(stages) - self.trained_stages
            if self.features is None:
                pool, frozen = labelled_pool(self.rows, network, processor), torch.nn.Sequential(*stages[:first]).eval()
                with torch.no_grad():
                    chunks = trainer.sweep(pool, lambda sample: (frozen(processor.normalise(sample.pixels)),))
                    self.features = torch.cat([chunk for (chunk,) in chunks])
            network.encoder = torch.nn.Sequential(*stages[first:])
        trainer.run = lambda sample: network(self.features[rows[sample.rows.cpu()]].float(), sample.attribute_ids)


class FrozenTrial(LastStageTrial):
    name, trained_stages = "frozen", 0
    search_seeds, test_seeds = Trial.search_seeds, Trial.test_seeds
    parts: ClassVar = [part for part in Trial.parts if part != "adversarial"]  # it works only on the encoder


TRIALS = {each.name: each for each in (Trial, LastStageTrial, FrozenTrial)}


def with_interval(values: np.ndarray) -> list[float]:
    """The mean of (seeds, 1 + resamples) and its 95% interval. As in a grid, the two noises add in quadrature."""
    by_seed, by_resample = values[:, 0], values[:, 1:].mean(0)
    of_seeds = stats.t.ppf(0.975, len(by_seed) - 1) * stats.sem(by_seed)
    reach = np.hypot(of_seeds, stats.norm.ppf(0.975) * by_resample.std())
    return (by_seed.mean() + np.array([0, -reach, reach])).round(4).tolist()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, metavar="FOLDER")
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--runs", type=Path, default=Path("runs/rare-group"))
    parser.add_argument("--trial", choices=TRIALS, default=Trial.name)
    options = parser.parse_args()
    with exit_on_bad_input():
        trial = TRIALS[options.trial](options.data, options.runs)
        for part in filter(PARTS.get, trial.parts):
            for strength in PARTS[part][2]:
                for seed in trial.search_seeds:
                    trial.train(part, strength, seed)
        for seed in (seeds := options.seeds or list(trial.test_seeds)):
            for part in trial.parts:
                trial.train(part, trial.chosen(part), seed)
        keep(trial.report(seeds), RESULTS / f"{trial.name}.json")
