"""From the benchmarks of `monitor` and its peers."""

from page_tables.kept import Table, read_json

_CHANGES = {
    "updated": "A software update",
    "updated_for_few": "The same, for a group of 10% only",
    "other_vendor": "Another vendor's scanner",
}
_HARD_YEARS = {
    "four_images": "Four mammograms a patient",
    "small_reference": "A reference of 100 patients",
    "changing_mix": "A sicker group grows from 10% to 80%",
    "planned_labels": "Labels come late, with chances of 0.1 and 0.8",
    "returning_patients": "Real patients return for chest X-rays on following days",
}


def _alarmed(study: dict) -> str:
    return f"{study['alarmed']} of {study['years']}"


def _median(study: dict) -> str:
    return "none" if study["median"] is None else f"{study['median']:,.0f}"


def patients() -> Table:
    ours, peers = read_json("monitoring"), read_json("monitor_peers")
    header = ["", "`monitor`, each evening", "NannyML, each week"]
    rows = [["Healthy years with an alarm", _alarmed(ours["healthy"]), _alarmed(peers["healthy"])]]
    for name, title in _CHANGES.items():
        own = ours["changes"][name]
        sooner = f" ({_median(own['each_patient'])} if run after each patient)" if "each_patient" in own else ""
        rows.append([title, _median(own["each_day"]) + sooner, _median(peers["changes"][name])])
    return [header, *rows]


def labels() -> Table:
    peers = read_json("monitor_peers")["labels"]
    studies = {"`monitor`": read_json("monitoring")["labels"], "MAPIE": peers["mapie"], "NannyML": peers["nannyml"]}
    rows = [[name, _median(study), _alarmed(study)] for name, study in studies.items()]
    return [["", "Labels until the alarm", "Healthy years with an alarm"], *rows]


def hard_years() -> Table:
    found = read_json("monitoring")["hard_years"]
    return [
        ["", "Healthy years with an alarm"],
        *([title, _alarmed(found[name])] for name, title in _HARD_YEARS.items()),
    ]


def million_rows() -> Table:
    titles = {"four_images": "250,000 patients", "one_image": "A million patients"}
    found = read_json("monitoring")["million_rows"]
    rows = [
        [title, f"{found[name]['cpu_seconds']:.0f}", f"{found[name]['megabytes']:,}"] for name, title in titles.items()
    ]
    return [["A million rows of", "CPU seconds", "Peak memory (MB)"], *rows]
