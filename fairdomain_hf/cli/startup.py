"""Start a command that needs torch."""

import gc
from typing import Any

import fairdomain_hf
from fairdomain_hf.inference.settings import MODEL_HELP
from fairdomain_hf.settings import CommandParser, add_settings, settings_from


def loaded(name: str) -> Any:
    """A public function of the package.

    Importing torch and transformers makes millions of objects that all stay. Looking through them for garbage would
    cost a fifth of the start, and as much again at the exit.
    """
    gc.disable()
    try:
        return getattr(fairdomain_hf, name)
    finally:
        gc.freeze()
        gc.enable()


def run_on_data(function: str, parser: CommandParser, settings_class: type, argv: list[str]) -> None:
    """Call a public function with MODEL, the parser's --data and --output-dir, and the flags of a settings class."""
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_settings(parser, settings_class)
    flags = parser.parse_flags(argv)
    places = [flags.pop(name) for name in ("model", "data", "output_dir")]
    settings_from(settings_class, flags)  # flags that do not go together are refused before torch is loaded
    loaded(function)(*places, **flags)
