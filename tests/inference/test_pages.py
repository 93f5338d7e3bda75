"""The shell commands of the builder's guide and of the two reference pages, on a smaller cohort and for fewer steps."""

import json
import re
import shlex
from pathlib import Path

from fairdomain_hf.cli import main
from tests.trainers.tiny import TINY_CONFIGS

DOCS = Path(__file__).parents[2] / "docs"
SMALLER = {
    "data simulate": ["--patients", "10"],
    "train": ["--max-steps", "2", "--save-strategy", "no", "--model-config", json.dumps(TINY_CONFIGS["fpn"])],
}


def follow(page):
    """Run a page's commands, and return those of the paths that it then names which do not exist."""
    text = (DOCS / page).read_text()
    shell = "".join(re.findall(r"^```bash\n(.*?)^```", text, re.DOTALL | re.MULTILINE)).replace("\\\n", " ")
    assert shell
    for line in shell.splitlines():
        smaller = next((flags for name, flags in SMALLER.items() if line.startswith(f"fairdomain {name}")), [])
        assert main([*shlex.split(line)[1:], *smaller]) == 0, line
    named = re.findall(r"`((?:cohort|runs|audit|evaluation|predicted)/[\w./-]*)`", text)
    return [path for path in named if not Path(path).exists()]


def test_the_builders_guide_and_the_pages_that_use_its_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert follow("guides/builder.md") == []
    Path("predicted").rename("earlier")
    assert follow("reference/evaluate.md") == follow("reference/predict.md") == []
    assert "dice:disc" in Path("discs/cases.csv").read_text()
