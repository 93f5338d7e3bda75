"""SRCP: rewrites of a prompt that change its wording and the patient's demographics, and keep its findings."""

import lazy_loader

# Each is imported on first use, so that reading the settings compiles no rule.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "candidate": ["Candidate"],
        "selection": ["candidates", "counterfactuals", "describe_yield"],
        "settings": ["SRCPSettings"],
    },
)
