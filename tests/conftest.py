import gc
import os
import tempfile
from pathlib import Path

import pytest

# Set before any library reads them. Subprocesses inherit them, so no test touches the user's own caches.
_CACHES = tempfile.TemporaryDirectory(prefix="fairdomain-tests-")
os.environ["HF_DATASETS_CACHE"] = f"{_CACHES.name}/datasets"
os.environ["HF_MODULES_CACHE"] = f"{_CACHES.name}/modules"
os.environ["HF_METRICS_CACHE"] = f"{_CACHES.name}/metrics"
# No test holds the user's Hub token.
os.environ["HF_TOKEN_PATH"] = f"{_CACHES.name}/token"
for _name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_OIDC_RESOURCE"):
    os.environ.pop(_name, None)
# Tests run side by side on tiny inputs, where more threads only get in each other's way.
os.environ["OMP_NUM_THREADS"] = "1"
# Commands take a GPU by default, and most tests expect a CPU's exact results. See tests/test_gpu.py.
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")


def pytest_collection_finish():
    gc.freeze()  # every training collects garbage, which would otherwise walk all that the imports made


@pytest.fixture(scope="session")
def real_data():
    """The folder of real images beside the clone. They may not be redistributed, so tests skip without it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no real images beside the clone")
    return folder
