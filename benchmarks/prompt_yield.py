"""How many notes SRCP's defaults give three counterfactuals, and why the other rewrites are rejected.

    python benchmarks/prompt_yield.py [TABLE] [--patients 200] [--show 30]

Without a table with a `text` column, it measures both styles of simulated note.
"""

import argparse
import random
import tempfile
import time
from collections import Counter

import datasets

from fairdomain_hf.data.simulator import Cohort
from fairdomain_hf.prompts import SRCPSettings, candidates, counterfactuals, describe_yield
from fairdomain_hf.prompts.similarity import load_encoder
from fairdomain_hf.tables.rows import read_table


def measure(name: str, texts: list[str], show: int) -> None:
    notes, settings = list(dict.fromkeys(filter(None, texts))), SRCPSettings()
    load_encoder(settings.similarity_encoder)
    start = time.process_time()
    results = counterfactuals(notes, settings)
    print(f"{name}: {describe_yield(results, settings)} {(time.process_time() - start) / len(notes):.2f} CPU-s a note.")
    outcomes = (one.rejection.split(":")[0] or "accepted" for tried in candidates(notes, settings) for one in tried)
    print(dict(Counter(outcomes).most_common()))
    stream = random.Random(0)
    served = [(note, rewrites) for note, rewrites in zip(notes, results, strict=True) if rewrites]
    for note, rewrites in stream.sample(served, min(show, len(served))):
        print(f"\n- {note}\n+ {stream.choice(rewrites)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?")
    parser.add_argument("--patients", type=int, default=200)
    parser.add_argument("--show", type=int, default=0, help="print this many notes, each with one of its rewrites")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as empty_cache:
        datasets.config.HF_DATASETS_CACHE = empty_cache
        if arguments.table:
            measure(arguments.table, list(read_table(arguments.table)["text"]), arguments.show)
        else:
            patients = [Cohort().patient(index) for index in range(arguments.patients)]
            measure("simulated notes", [patient.note for patient in patients], arguments.show)
            measure("simulated summaries", [patient.summary for patient in patients], arguments.show)


if __name__ == "__main__":
    main()
