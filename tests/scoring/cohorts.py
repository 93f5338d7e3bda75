"""Simulated tables whose true scores are known."""

import numpy as np
import pandas as pd
from scipy.special import expit

import fairdomain_hf

CLASSES = ["background", "rim", "cup"]


def classified(n=600, seed=0, shares=(0.2, 0.3, 0.5), separation=(1.2, 1.2, 1.2)):
    rng = np.random.default_rng(seed)
    group = rng.choice(3, n, p=shares)
    label = rng.integers(2, size=n)
    score = expit(rng.normal(size=n) + np.array(separation)[group] * (label - 0.5))
    race = np.array(["asian", "black", "white"])[group]
    return pd.DataFrame({"patient_id": [f"p{i:05}" for i in range(n)], "race": race, "label": label, "score": score})


def measured(means, n=100, spread=0.03, seed=0):
    """A Dice for each patient. Each group's sample mean is exactly the one given."""
    rng = np.random.default_rng(seed)
    parts = []
    for name, mean in means.items():
        count = n[name] if isinstance(n, dict) else n
        noise = rng.normal(0, spread, count)
        ids = [f"{name}{i}" for i in range(count)]
        parts.append(pd.DataFrame({"patient_id": ids, "race": name, "dice": mean + noise - noise.mean()}))
    return pd.concat(parts, ignore_index=True)


def report(frame, attributes="race", **options):
    return fairdomain_hf.audit(frame, attributes, **{"resamples": 200} | options).to_dict(withhold=False)


def pick(records, **wanted):
    (found,) = (each for each in records if wanted.items() <= each.items())
    return found


def result(frame, attributes="race", **options):
    return report(frame, attributes, **options)["results"][0]


def disc(cup, rim, shift=0, size=48):
    rows, columns = np.mgrid[:size, :size]
    distance = np.hypot(rows - size // 2, columns - size // 2 - shift)
    return (distance < rim).astype(np.uint8) + (distance < cup)
