"""What `predict --reference` marks and what `predict --looks` finds, with a stock ResNet-18 on real images.

    python benchmarks/looks.py DATA --cache FOLDER --output benchmarks/results/looks.json

DATA holds `ham10000_lesions`, `odir_glaucoma` and `nih_chest_xray`. The methods were chosen on three other sets:
Fitzpatrick17k, Shenzhen with Montgomery, and REFUGE. Each patient gives one image. The cache holds their features,
which are patient data.

For the looks, a last layer learns malignancy from skin photographs in which half of the malignant ones bear a mark, so
it takes the mark for malignancy. In a draw of other photographs, 8% bear the mark, whatever they show.
"""

import argparse
import io
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw
from reports import keep
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fairdomain_hf
from fairdomain_hf.images import read_image
from fairdomain_hf.inference.embeddings import with_embeddings
from fairdomain_hf.inference.familiarity import Reference, appearance, is_unfamiliar, summarise
from fairdomain_hf.inference.looks import LookFinder
from fairdomain_hf.inference.predictor import Predictor

MODEL = "microsoft/resnet-18"
SKIN = "ham10000_lesions"
PATIENTS = {SKIN: 3000, "odir_glaucoma": 500, "nih_chest_xray": 500}
REFERENCE, UNSEEN = 200, 300
TRAINING, MARKABLE, CASES, MARKED, LOOKS, LABELS = 1000, 400, 1500, 120, 12, 600
MARKS = ("ink", "ruler", "square")
NUMBERS = 33  # of an image's appearance, which come first in its vector


def planted(picture: np.ndarray, mark: str, rng: np.random.Generator) -> np.ndarray:
    image = Image.fromarray(picture).convert("RGB")
    draw, side = ImageDraw.Draw(image), min(image.size)
    x, y = np.array(image.size) / 2 + side * rng.uniform(-0.05, 0.05, 2)
    if mark == "ink":
        for angle in rng.uniform(0, 2 * np.pi) + np.arange(4) * np.pi / 2:
            draw.circle((x + 0.32 * side * np.cos(angle), y + 0.32 * side * np.sin(angle)), 0.045 * side, "#501e82")
    elif mark == "ruler":
        for tick in range(-8, 9):
            left, bottom = x + tick * 0.04 * side, y + 0.36 * side
            draw.line([left, bottom, left, bottom - side * (0.06 if tick % 4 else 0.11)], "black")
    else:
        draw.rectangle([x - 0.36 * side, y - 0.36 * side, x - 0.21 * side, y - 0.21 * side], "white")
    return np.asarray(image)


@cache
def predictor() -> Predictor:
    return Predictor.load(MODEL, "cpu")


def vectors_of(pictures: Iterable[np.ndarray], kept: Path) -> np.ndarray:
    if not kept.exists():
        model = predictor()
        cases = (model.shrink(0, picture, False, appearance(picture[None])) for picture in pictures)
        found = with_embeddings(model.model, model.predict(cases, [model.context([{}])], 16))
        np.save(kept, [np.concatenate([case.kept, features]) for case, _, features in found])
    return np.load(kept)


def read(data: Path, name: str, folder: Path) -> tuple[pd.DataFrame, np.ndarray]:
    table = pd.read_csv(data / name / "metadata.csv").drop_duplicates("patient_id")
    table = table.sample(PATIENTS[name], random_state=0, ignore_index=True)
    return table, vectors_of((read_image(data / name / file) for file in table["file_name"]), folder / f"{name}.npy")


def unfamiliar(vectors: dict[str, np.ndarray], draws: int) -> list[dict]:
    found = []
    for name, own in vectors.items():
        for seed in range(draws):
            drawn = np.random.default_rng(seed).permutation(own)
            old = drawn[:REFERENCE]
            reference, summary = Reference(old[:, :NUMBERS], old[:, NUMBERS:]), summarise(old[:, :NUMBERS])
            for other, images in vectors.items():
                new = (drawn[REFERENCE:] if other == name else images)[:UNSEEN]
                marked = np.mean([reference.is_unfamiliar(each[:NUMBERS], each[NUMBERS:]) for each in new])
                by_pixels = np.mean([is_unfamiliar([summary], each[:NUMBERS]) for each in new])
                found.append({"reference": name, "images": other, "marked": marked, "by_pixels": by_pixels})
    shares = pd.DataFrame(found).groupby(["reference", "images"], sort=False)
    summed = shares.mean().join(shares["marked"].agg(lowest="min", highest="max"))
    return summed.round(4).reset_index().to_dict("records")


def failing_looks(cases: pd.DataFrame) -> set[int]:
    """The looks that an audit names as the worst in a gap that it confirms."""
    results = fairdomain_hf.audit(cases, ["look"]).to_dict(withhold=False)["results"]
    return {
        int(each["worst_group"]) for each in results if each["verdict"] == "disparity" and each["p_adjusted"] < 0.05
    }


def looks(data: Path, table: pd.DataFrame, clean: np.ndarray, mark: str, folder: Path, draws: int) -> dict:
    rng, labels = np.random.default_rng(0), table["label"].to_numpy()
    taught, markable = np.flatnonzero(labels[:TRAINING])[::2], TRAINING + np.arange(MARKABLE)
    files, marked = table["file_name"][[*taught, *markable]], clean.copy()
    pictures = (planted(read_image(data / SKIN / file), mark, rng) for file in files)
    marked[files.index] = vectors_of(pictures, folder / f"{mark}.npy")
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, class_weight="balanced", max_iter=1000))
    model.fit(marked[:TRAINING, NUMBERS:], labels[:TRAINING])
    found = []
    for seed in range(draws):
        rng = np.random.default_rng(seed)
        chosen = rng.choice(markable, MARKED, replace=False)
        others = rng.choice(np.setdiff1d(np.arange(TRAINING, len(table)), chosen), CASES - MARKED, replace=False)
        vectors, finder = np.concatenate([marked[chosen], clean[others]]), LookFinder(io.BytesIO())
        for vector in vectors:
            finder.add(vector)
        cases = finder.columns(LOOKS).assign(score=model.predict_proba(vectors[:, NUMBERS:])[:, 1])
        truth, bears = labels[[*chosen, *others]], pd.Series(np.arange(CASES) < MARKED)
        shares = bears.groupby(cases["look"]).mean()
        planted_looks = set(shares.index[shares > 0.5])
        planned = fairdomain_hf.plan(cases, ["look"], labels=LABELS, seed=seed).table
        answered = planned.assign(label=np.where(planned["to_label"], truth, None))
        negative = cases["score"][truth == 0] < 0.5
        found.append(
            {
                "specificity_marked": negative[bears].mean(),
                "specificity_others": negative[~bears].mean(),
                "in_their_look": cases["look"][bears].isin(planted_looks).mean(),
                "confirmed": bool(planted_looks & failing_looks(cases.assign(label=truth))),
                "confirmed_by_plan": bool(planted_looks & failing_looks(answered)),
                "false_gap": bool(failing_looks(cases.assign(label=truth, look=rng.permutation(cases["look"])))),
            }
        )
    return {"mark": mark, **pd.DataFrame(found).mean().round(4).to_dict()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--output", type=Path)
    args = parser.parse_args()
    args.cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    sets = {name: read(args.data, name, args.cache) for name in PATIENTS}
    report = {"model": MODEL, "draws": args.draws}
    report["unfamiliar"] = unfamiliar({name: vectors for name, (_, vectors) in sets.items()}, args.draws)
    print(report, flush=True)
    report["looks"] = [looks(args.data, *sets[SKIN], mark, args.cache, args.draws) for mark in MARKS]
    print(report["looks"])
    keep(report, args.output)
