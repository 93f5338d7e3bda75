"""Time the README's training command on real radiographs, and a short run of it alone and beside two busy programs.

python benchmarks/readme_run.py FOLDER/chest_xray_lungs --output benchmarks/results/readme_run.json
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from reports import keep

README = Path(__file__).parents[1] / "README.md"


def seconds(data: Path, *extra: str) -> float:
    """Wall time, with start-up, loading and the audit."""
    flags = re.search(r"^fairdomain (train .*)", README.read_text().replace("\\\n", ""), re.MULTILINE)[1].split()
    with tempfile.TemporaryDirectory() as folder:
        own = ["--data", str(data), "--target", "AP", "--output-dir", f"{folder}/run", *extra]
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "fairdomain_hf", *flags, *own], check=True)
        return round(time.perf_counter() - began, 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--short-steps", default="30")
    parser.add_argument("--output", type=Path)
    options = parser.parse_args()
    short = ["--max-steps", options.short_steps]
    report = {"whole": seconds(options.data), "short alone": seconds(options.data, *short)}
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        report["short beside two busy programs"] = seconds(options.data, *short)
    finally:
        for program in busy:
            program.kill()
    print(report)
    keep(report, options.output)
