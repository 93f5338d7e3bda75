"""What stands for the code of a method or an objective in a cell's name."""

import hashlib
import inspect
import json
from functools import cache
from pathlib import Path
from typing import Any

from fairdomain_hf.errors import InputError

# The declared revisions of our own classes and of `adapt`. Moving or tidying code leaves them alone. Whoever changes
# what one computes, without a new setting, puts any new word here, and grids train its cells again.
REVISIONS = {
    "AADGTrainer": ["290cf145b250"],
    "CBSTTrainer": ["4f99d69b8ec3", "acc3f8f3e6f9"],
    "CDTransTrainer": ["f36492db65e9", "2dfc8a07ebbd"],
    "CGDMTrainer": ["ae528cdb0942", "2dfc8a07ebbd"],
    "DAFormerDGTrainer": ["2a8edafde745", "0cb6e6f5ccbb"],
    "DAFormerTrainer": ["b57a67437f28", "0cb6e6f5ccbb"],
    "FairTrainer": [],
    "FairVLMTrainer": ["b690e99d5612"],
    "G2DMTrainer": ["feb52396bfd3"],
    "GinIpaTrainer": ["2ffa2734cbfb"],
    "GroupDROTrainer": ["8d50916e31e7"],
    "IRMTrainer": ["d99c56d91c9b"],
    "PixMatchTrainer": ["771201180d47", "acc3f8f3e6f9"],
    "RobustTrainer": ["1"],
    "Adversarial": ["2920d5c0f0c9"],
    "FCL": ["6758c003fc52"],
    "FEBS": ["b921b8697865"],
    "GroupDRO": ["c0c22e6090f9"],
    "adapt": ["1"],
    "adapt of a classifier": ["3"],
}
_OURS = "fairdomain_hf"


def digest(identity: Any) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode()).hexdigest()[:12]


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == _OURS


@cache  # an edit while the grid runs does not change the code that is loaded
def revision_of(part: type) -> list[str]:
    """A user's class is known by the files that define it and its bases, and by the `revision` that they declare.

    That is a word such as a library's version, the `Path` of a further file whose content counts, or a list of both.
    """
    words, ours, own_files, further_files = [], list[type](), set(), set[Path]()
    for kind in part.__mro__:
        if any(issubclass(each, kind) for each in [object, *ours]):
            continue
        if is_ours(kind):
            ours.append(kind)
            words += REVISIONS.get(kind.__name__, [])
            continue
        try:
            source = (path := Path(inspect.getfile(kind)).resolve()).read_text("utf-8", "replace")
            own_files.add(path)
        except (OSError, TypeError):  # typed in a notebook or at the prompt
            source = "".join(_without_file(value) for value in vars(kind).values() if inspect.isfunction(value))
        words.append(digest({"source": source}))
        declared = vars(kind).get("revision", [])
        for entry in declared if isinstance(declared, list | tuple) else [declared]:
            if not isinstance(entry, Path):
                words.append(str(entry))
            elif entry.is_file():
                further_files.add(entry.resolve())
            else:
                raise InputError(f"The revision of {kind.__name__} names {entry}, which is no file.")
    return words + sorted(digest({"source": path.read_text("utf-8", "replace")}) for path in further_files - own_files)


def _without_file(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except OSError:
        code = function.__code__
        return repr((code.co_code, code.co_names, [each for each in code.co_consts if not inspect.iscode(each)]))
