"""Any supported dataset as the same rows, in a `datasets.DatasetDict`. Each name is imported when it is first used."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "facts": ["DatasetFacts", "describe"],
        "laterality": ["names_a_side"],
        "loading": ["as_rows", "load_dataset", "task_of"],
    },
)
