"""Recognise a dataset's layout from its files."""

from pathlib import Path

from fairdomain_hf.data.cases import Layout, LoadOptions
from fairdomain_hf.data.layouts.metadata import MetadataLayout
from fairdomain_hf.data.layouts.simulated import SimulatedLayout


def open_layout(source: str, options: LoadOptions) -> Layout:
    if source.partition(":")[0] == "simulated":
        return SimulatedLayout(source, options)
    path = Path(source).expanduser()
    return MetadataLayout(path / "metadata.csv" if path.is_dir() else path, options)
