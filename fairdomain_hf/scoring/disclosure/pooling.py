"""Choose the blocks of cases whose sums may be saved, giving up as few groups as will do."""

from collections.abc import Sequence

import numpy as np

from fairdomain_hf.scoring.disclosure.saved_sums import SavedSums

REMAINDER = 0  # the code of the cases in no group
_OUTSIDE = -1
_HOSTS_TRIED = 4


def pool(codes: np.ndarray, subsets: Sequence[tuple[SavedSums, np.ndarray]]) -> tuple[np.ndarray, list[SavedSums]]:
    """Each case's block, and the saved sums with those of the blocks added.

    `codes` numbers each case's group. A subset is some saved sums and the cases whose total they already hold.
    A group that must go joins the remainder. A remainder that would be exposed joins a large group, which it
    changes little.
    """
    count = int(codes.max()) + 1
    split = [sums.refined(np.where(cases, codes, _OUTSIDE)) for sums, cases in subsets]
    sizes = sum((np.bincount(codes[cases], minlength=count) for _, cases in subsets), np.zeros(count, dtype=int))

    def saved(blocks: np.ndarray) -> list[SavedSums]:
        extended = np.append(blocks, _OUTSIDE)
        return [sums.with_sums(extended[groups][:, None] == np.unique(blocks)) for sums, groups in split]

    def is_safe(blocks: np.ndarray) -> bool:
        return not any(sums.exposed for sums in saved(blocks))

    blocks, given_up = np.arange(count), []
    standing = [int(group) for group in np.argsort(sizes, kind="stable") if group != REMAINDER and sizes[group]]
    for group in [each for each in standing if any(sums.has_few(groups == each) for sums, groups in split)]:
        blocks[group] = REMAINDER
        standing.remove(group)
    while standing and not is_safe(blocks):
        hosts = standing[::-1][:_HOSTS_TRIED] if 0 < sizes[blocks == REMAINDER].sum() <= sizes[standing[0]] else []
        joined = (np.where(blocks == REMAINDER, host, blocks) for host in hosts)
        if (found := next(filter(is_safe, joined), None)) is not None:
            blocks = found
        else:
            given_up.append(standing.pop(0))
            blocks[given_up[-1]] = REMAINDER
    for group in reversed(given_up):  # the smallest went first, also those that had no part in the leak
        if is_safe(restored := np.where(np.arange(count) == group, group, blocks)):
            blocks = restored
    return blocks[codes], saved(blocks)
