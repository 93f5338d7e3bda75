"""Figures made of several results: means over classes, attributes pooled and parity differences."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean

from fairdomain_hf.scoring.equity import dispersion, equity_scaled, spread
from fairdomain_hf.scoring.stats.estimates import Record
from fairdomain_hf.scoring.stats.intervals import holm
from fairdomain_hf.tables.flags import INTERSECTION


def summarise(results: list[Record], scaling: str) -> list[Record]:
    return [*_class_means(results), *_pooled(results, scaling), *_parity(results)]


def adjust_p_values(records: Iterable[Record]) -> None:
    """Fill in `p_adjusted`, taking the records as one family of tests."""
    tests = [record for record in records if record["p_value"] is not None]
    for record, adjusted in zip(tests, holm([record["p_value"] for record in tests]), strict=True):
        record["p_adjusted"] = adjusted
        if record.get("non_empty"):
            record["non_empty"]["p_adjusted"] = adjusted


def group_by(records: Iterable[Record], *keys: str) -> Iterator[tuple[Record, list[Record]]]:
    """The records that agree on the keys, in order of first appearance, after the values that they share."""
    found = defaultdict(list)
    for record in records:
        found[tuple(record[key] for key in keys)].append(record)
    return ((dict(zip(keys, values, strict=True)), members) for values, members in found.items())


def mean_of_all(values: Iterable[float | None]) -> float | None:
    """A mean with an undefined part is undefined."""
    listed = list(values)
    return None if None in listed else fmean(value for value in listed if value is not None)


def _class_means(results: list[Record]) -> Iterator[Record]:
    for shared, members in group_by((each for each in results if each["class_name"]), "domain", "metric", "attribute"):
        if len(members) > 1:
            means = {key: mean_of_all(each[key] for each in members) for key in ("overall", "equity_scaled")}
            groups = {
                name: mean_of_all(each["groups"].get(name, {}).get("value") for each in members)
                for name in members[0]["groups"]  # a saved audit may pool each class's groups in its own way
            }
            yield {"kind": "class_mean", **shared, "class_name": None, **means, "groups": groups}


def poolable(results: list[Record]) -> list[Record]:
    """An intersection holds the same cases as its parts, so pooling it would count them twice."""
    return [each for each in results if each["attribute"] and INTERSECTION not in each["attribute"]]


def _pooled(results: list[Record], scaling: str) -> Iterator[Record]:
    for shared, members in group_by(poolable(results), "domain", "metric", "class_name"):
        values = {
            (each["attribute"], name): group["value"]
            for each in members
            for name, group in each["groups"].items()
            if name not in each["equity_leaves_out"]
        }
        if len(members) < 2 or not values or members[0].get("best_at_zero"):
            continue
        overall, scaled = members[0]["overall"], mean_of_all(each["equity_scaled"] for each in members)
        fairvlm = None if scaled is None else equity_scaled(overall, list(values.values()), "fairvlm")
        worst = (min if members[0]["higher_is_better"] else max)(values, key=values.__getitem__)
        yield {
            "kind": "pooled_attributes",
            **shared,
            "attributes": [each["attribute"] for each in members],
            "overall": overall,
            "equity_scaled": fairvlm if scaling == "fairvlm" else scaled,
            "equity_scaled_fairvlm": fairvlm,
            **dispersion(list(values.values())),
            "worst_group": {"attribute": worst[0], "name": worst[1], "value": values[worst]},
        }


def _parity(results: list[Record]) -> Iterator[Record]:
    rates = (each for each in results if each["metric"] in ("sensitivity", "specificity") and "selection_rate" in each)
    for shared, members in group_by((each for each in rates if each["attribute"]), "domain", "class_name", "attribute"):
        shown = (group["selection_rate"] for group in members[0]["groups"].values())
        selected = [rate for rate in shown if rate is not None]
        gaps = [each["gap_all_groups"] for each in members]
        yield {
            "kind": "parity",
            **shared,
            "demographic_parity_difference": spread(selected, True)["gap"],
            "equalised_odds_difference": None if None in gaps else max(gaps),
        }
