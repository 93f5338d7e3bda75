"""How many notes SRCP's defaults give three counterfactuals, how fast, and why the other rewrites are rejected.

    python benchmarks/prompt_yield.py [TABLE] [--patients 50] [--show 30] [--output FILE]

Without a table with a `text` column, it measures both styles of simulated note. Of a table with a `split` column, the
notes that no training row has are measured apart. Each set is measured with and without `--rephrase`.
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import datasets
from reports import keep

from fairdomain_hf.data.simulator import Cohort
from fairdomain_hf.prompts import SRCPSettings, candidates, counterfactuals, describe_yield
from fairdomain_hf.tables.rows import read_table


def measure(name: str, texts: list[str], settings: SRCPSettings, show: int) -> dict:
    notes, start = list(dict.fromkeys(filter(None, texts))), time.process_time()
    results = counterfactuals(notes, settings)
    seconds = (time.process_time() - start) / len(notes)
    print(f"{name}: {describe_yield(results, settings)} {seconds:.2f} CPU-s a note.")
    outcomes = (one.rejection.split(":")[0] or "accepted" for tried in candidates(notes, settings) for one in tried)
    print(dict(Counter(outcomes).most_common()))
    stream = random.Random(0)
    served = [(note, rewrites) for note, rewrites in zip(notes, results, strict=True) if rewrites]
    for note, rewrites in stream.sample(served, min(show, len(served))):
        print(f"\n- {note}\n+ {stream.choice(rewrites)}")
    return {"notes": len(notes), "with_three": sum(len(each) == 3 for each in results), "cpu_seconds": seconds}


def sets_of(table: str | None, patients: int) -> dict[str, list[str]]:
    if not table:
        cohort = [Cohort().patient(index) for index in range(patients)]
        return {"notes": [each.note for each in cohort], "summaries": [each.summary for each in cohort]}
    rows = read_table(table)
    if "split" not in rows:
        return {table: list(rows["text"])}
    training = rows["text"][rows["split"] == "train"]
    return {"training": list(training), "held out": list(rows["text"][~rows["text"].isin(training)])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?")
    parser.add_argument("--patients", type=int, default=50)
    parser.add_argument("--show", type=int, default=0, help="print this many notes, each with one of its rewrites")
    parser.add_argument("--output", type=Path)
    arguments = parser.parse_args()
    kinds = {"default": SRCPSettings(), "plain": SRCPSettings(rephrase=False)}
    with tempfile.TemporaryDirectory() as empty_cache:
        datasets.config.HF_DATASETS_CACHE = empty_cache
        counterfactuals(["Please segment the optic cup in this image."], SRCPSettings())  # loads the encoder
        report = {
            name: {kind: measure(f"{name}, {kind}", notes, own, arguments.show) for kind, own in kinds.items()}
            for name, notes in sets_of(arguments.table, arguments.patients).items()
        }
    keep(report, arguments.output)


if __name__ == "__main__":
    main()
