"""How often `monitor` raises a false alarm, how soon it raises a true one, and what a million rows cost.

    python benchmarks/monitoring.py DATA [STUDY ...] --output benchmarks/results/monitoring.json

DATA holds `scanner_scores` and `chexnet_predictions`. The scores are real, and the dates and groups are simulated.
`monitor_peers.py` runs MAPIE and NannyML on the same streams. The studies that are not named keep their figures.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from bisect import bisect_left
from collections.abc import Callable
from pathlib import Path

import monitor_streams as streams
import numpy as np
import pandas as pd
from reports import keep

import fairdomain_hf

YEARS, OTHER_YEARS, DRAWS = 500, 100, 41


def alarms(accepted: pd.DataFrame, table: pd.DataFrame, **options: object) -> list[dict]:
    attributes = [name for name in ("group", "sex", "age") if name in table.columns]
    return fairdomain_hf.monitor(table, accepted, attributes, **options).alarms


def day_number(date: str) -> int:
    return int((np.datetime64(date) - streams.START).astype(int))


def healthy(data: Path) -> dict:
    scanners = streams.read_scanners(data)
    years = (streams.healthy_year(scanners, seed) for seed in range(YEARS))
    return {"years": YEARS, "alarmed": sum(bool(alarms(*year, threshold=scanners["A"].threshold)) for year in years)}


def changes(data: Path) -> dict:
    scanners = streams.read_scanners(data)
    return {name: _change(scanners, name) for name in streams.CHANGES}


def _change(scanners: dict[str, streams.Scanner], name: str) -> dict:
    draws = pd.DataFrame([_one_change(scanners, name, seed) for seed in range(DRAWS)])
    ways = ("each_day", "each_patient") if name == "updated" else ("each_day",)
    return {
        **{way: streams.summary(draws[way].fillna(np.inf).tolist()) for way in ways},
        "names_the_few_first": float(draws["names_the_few"].eq(True).mean()),
        "onset_within_a_day": float((draws["onset_error"].abs() <= 1).mean()),
    }


def _one_change(scanners: dict[str, streams.Scanner], name: str, seed: int) -> dict:
    """The patients until the alarm, if `monitor` is run each evening, and if it is run after each patient."""
    accepted, table = streams.changed_year(scanners, name, seed)
    change_day = streams.CHANGE_AT // streams.A_DAY

    def since_change(patients: float) -> list[dict]:
        found = alarms(accepted, table[table["patient_id"] < patients], threshold=scanners["A"].threshold)
        return [each for each in found if day_number(each["raised"]) >= change_day]

    if not (found := since_change(np.inf)):
        return {}
    evening = (day_number(found[0]["raised"]) + 1) * streams.A_DAY
    # Only the update is found within a day, so only there are the patients of that day told apart.
    that_day = range(evening - streams.A_DAY + 1 if name == "updated" else evening, evening)
    earliest = that_day.start + bisect_left(that_day, True, key=lambda patients: bool(since_change(patients)))
    return {
        "each_day": evening - streams.CHANGE_AT,
        "each_patient": earliest - streams.CHANGE_AT,
        "names_the_few": found[0]["group"] == "few",
        "onset_error": day_number(found[0]["onset"]) - change_day,
    }


def labels(_: Path) -> dict:
    def until(seed: int) -> float:
        days = (day_number(each["raised"]) for each in alarms(*streams.labelled_year(seed, 0.3)) if each["from_labels"])
        counts = ((day + 1) * streams.LABELS_A_DAY - streams.HEALTHY_LABELS for day in days)
        return min((count for count in counts if count > 0), default=np.inf)

    alarmed = sum(bool(alarms(*streams.labelled_year(seed, 0.1))) for seed in range(OTHER_YEARS))
    return streams.summary([until(seed) for seed in range(DRAWS)]) | {"years": OTHER_YEARS, "alarmed": alarmed}


def hard_years(data: Path) -> dict:
    """Healthy years that strain each assumption. The margin is next to nothing, so that it hides no fault."""
    scanners = streams.read_scanners(data)
    chest = pd.read_csv(next((data / "chexnet_predictions").glob("*.csv")))
    chest = chest.rename(columns={"label:effusion": "label", "score:effusion": "score"})
    chest = chest[["patient_id", "sex", "age", "label", "score"]].sort_values("patient_id", ignore_index=True)
    tissue, mammograms = scanners["seen_hospitals"], scanners["D"]

    def plain(scanner: streams.Scanner, rng: np.random.Generator, accepted: int = 1000) -> tuple:
        return streams.reference(scanner, rng, accepted), streams.stream(scanner, rng, 3650, 10), scanner.threshold

    def changing_mix(rng: np.random.Generator) -> tuple:
        """Nine in ten of the few are ill, and they grow from a tenth of the patients to most."""
        accepted, table, threshold = plain(tissue, rng)
        ill, well = (streams.Scanner(tissue.cases.groupby("label").get_group(label)) for label in (1, 0))

        def mixed(rows: pd.DataFrame, share: np.ndarray | float) -> pd.DataFrame:
            few = rng.random(len(rows)) < share
            is_ill, patients = rng.random(len(rows)) < np.where(few, 0.9, 0.2), rows["patient_id"].to_numpy()
            drawn = pd.concat([ill.draw(patients[is_ill], rng), well.draw(patients[~is_ill], rng)])
            return rows.drop(columns=["label", "score"]).assign(group=np.where(few, "few", "most")).merge(drawn)

        return mixed(accepted, 0.1), mixed(table, np.linspace(0.1, 0.8, len(table))), threshold

    def planned_labels(rng: np.random.Generator) -> tuple:
        accepted, table, threshold = plain(tissue, rng)
        chance = np.where(table["score"].between(0.05, 0.95), 0.8, 0.1)
        label = table["label"].where(rng.random(len(table)) < chance)
        arrived = table["date"] + pd.to_timedelta(rng.integers(60, size=len(table)), "D")
        table = table.assign(label_chance=chance, label=label, label_date=arrived.where(label.notna()))
        return accepted, table, threshold

    def returning_patients(rng: np.random.Generator) -> tuple:
        """Each real patient's X-rays come a day apart. The reference has other patients."""
        patients = pd.factorize(chest["patient_id"])[0]
        days = rng.integers(365, size=patients.max() + 1)[patients] + chest.groupby("patient_id").cumcount()
        dated, is_old = chest.assign(date=streams.START + days.to_numpy() % 365), rng.random(patients.max() + 1) < 0.4
        old = dated[is_old[patients]]
        return old.assign(date=old["date"] - pd.Timedelta(days=365)), dated[~is_old[patients]], 0.1

    studies: dict[str, Callable[[np.random.Generator], tuple]] = {
        "four_images": lambda rng: plain(mammograms, rng),
        "small_reference": lambda rng: plain(tissue, rng, 100),
        "changing_mix": changing_mix,
        "planned_labels": planned_labels,
        "returning_patients": returning_patients,
    }
    found = {}
    for number, (name, make) in enumerate(studies.items()):
        years = (make(np.random.default_rng([3, number, seed])) for seed in range(OTHER_YEARS))
        alarmed = sum(bool(alarms(old, new, threshold=threshold, margin=1e-6)) for old, new, threshold in years)
        found[name] = {"years": OTHER_YEARS, "alarmed": alarmed}
    return found


def million_rows(data: Path) -> dict:
    """The whole command, on a CSV of three years and five scanners, of which one changes in the last year."""
    scanners, rng, found = streams.read_scanners(data), np.random.default_rng(4), {}
    for name, (old, new, images) in {
        "four_images": ("A", "C", 4),
        "one_image": ("seen_hospitals", "new_hospital_1", 1),
    }.items():
        patients = 200_000 // images
        parts = [
            streams.stream(scanners[old], rng, patients, patients // 1095, scanners[new], change_at)
            for change_at in (patients * 5 // 6, *[patients] * 4)
        ]
        with tempfile.TemporaryDirectory() as folder:
            for file, tables in (("all", parts), ("accepted", [streams.reference(scanners[old], rng) for _ in parts])):
                table = pd.concat(each.assign(domain=f"scanner {number}") for number, each in enumerate(tables))
                table["patient_id"] = file + table["domain"].str[-1] + "-" + table["patient_id"].astype(str)
                table["age"] = 20 + pd.factorize(table["patient_id"])[0] * 7 % 70
                table.to_csv(f"{folder}/{file}.csv", index=False)
            del parts, table, tables
            flags = f"--attributes group,age --threshold {scanners[old].threshold} --output-dir {folder}/watch"
            words = f"-m fairdomain_hf monitor {folder}/all.csv --reference {folder}/accepted.csv {flags}".split()
            _, status, used = os.wait4(subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL).pid, 0)
        assert os.waitstatus_to_exitcode(status) == 3
        found[name] = {"cpu_seconds": round(used.ru_utime + used.ru_stime, 1), "megabytes": used.ru_maxrss // 1024}
    return found


def main() -> None:
    studies = {study.__name__: study for study in (healthy, changes, labels, hard_years, million_rows)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="*", metavar="STUDY", help=", ".join(studies))
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()
    for name in options.studies or studies:
        print(name, found := studies[name](options.data), flush=True)
        kept = json.loads(options.output.read_text()) if options.output and options.output.exists() else {}
        keep(kept | {name: found}, options.output)


if __name__ == "__main__":
    main()
