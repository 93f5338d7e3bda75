"""Which part of the source may import which. Imports inside functions and for type checking count too."""

import ast
import os
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import fairdomain_hf

PACKAGE = Path(__file__).parents[1] / "fairdomain_hf"
# "" stands for the modules that lie directly in the package.
TORCH_FREE = ["", "tables", "images", "scoring", "reports", "data"]
TRAINERS = [f"trainers.{name}" for name in ("objectives", "engine", "methods", "runs", "adapt", "grid")]
LAYERS = [*TORCH_FREE, "prompts", "models", "inference", "metrics", *TRAINERS, "cli"]
COMMANDS = ("audit", "compare", "plan", "calibrate", "monitor")
SCORING = [f"scoring.{name}" for name in ("cases", "stats", "disclosure", *COMMANDS)]
NEED_TORCH = {"torch", "transformers", "accelerate", "peft", "sentence_transformers"}
PUBLIC_HOMES = {name: home for home, names in fairdomain_hf._PUBLIC_NAMES.items() for name in names}


def imports_of(path):
    """Each imported name in full. A public name of the package stands for the module that it comes from."""
    package = ".".join(path.parent.relative_to(PACKAGE.parent).parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            homes = PUBLIC_HOMES if module == "fairdomain_hf" else {}
            yield from (f"{module}.{homes.get(alias.name, alias.name)}" for alias in node.names)


@pytest.fixture(scope="module")
def imports():
    """What each module imports, by its name."""
    walked = os.walk(PACKAGE, followlinks=True)
    paths = [Path(folder, name) for folder, _, names in walked for name in names if name.endswith(".py")]
    names = [".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts) for path in paths]
    found = {name.removesuffix(".__init__"): set(imports_of(path)) for name, path in zip(names, paths, strict=True)}
    del found["fairdomain_hf.__main__"]
    return found


def lies_in(name, package):
    return f"{name}.".startswith(f"{package}.")


def misplaced(imports, layer, forbidden):
    if layer:
        modules = [module for module in imports if lies_in(module, f"fairdomain_hf.{layer}")]
    else:
        modules = ["fairdomain_hf", *(f"fairdomain_hf.{path.stem}" for path in PACKAGE.glob("[!_]*.py"))]
    assert modules
    return [
        (module, name) for module in modules for name in imports[module] for each in forbidden if lies_in(name, each)
    ]


def test_every_folder_has_its_layer():
    folders = [
        *PACKAGE.glob("*/__init__.py"),
        *PACKAGE.glob("trainers/*/__init__.py"),
        *PACKAGE.glob("scoring/*/__init__.py"),
    ]
    assert {".".join(path.parent.relative_to(PACKAGE).parts) for path in folders} == {*LAYERS[1:], *SCORING, "trainers"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(imports, layer):
    level = LAYERS.index(layer)
    forbidden = {f"fairdomain_hf.{name}" for name in LAYERS[level + 1 :]} | {"trainers", "metrics", "tests"}
    if level < LAYERS.index(TRAINERS[0]):
        forbidden.add("fairdomain_hf.trainers")
    if layer in (*TORCH_FREE, "metrics"):
        forbidden |= NEED_TORCH | {f"fairdomain_hf.{name}" for name in ("prompts", "models", "inference")}
    assert misplaced(imports, layer, forbidden) == []


@pytest.mark.parametrize("layer", SCORING)
def test_a_folder_of_scoring_imports_only_those_below_it(imports, layer):
    assert misplaced(imports, layer, [f"fairdomain_hf.{name}" for name in SCORING[SCORING.index(layer) + 1 :]]) == []


def test_no_modules_import_each_other_in_a_circle(imports):
    def module_of(name):
        return name if name in imports or not name else module_of(name.rpartition(".")[0])

    graph = {module: {module_of(name) for name in names} - {module, ""} for module, names in imports.items()}
    order = list(TopologicalSorter(graph).static_order())  # its error names the circle
    assert order.index("fairdomain_hf.errors") < order.index("fairdomain_hf.settings")
