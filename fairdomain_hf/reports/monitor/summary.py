"""What a watch says in words: its headline, its alarms and what to run next."""

import shlex
from pathlib import Path

from fairdomain_hf.errors import listed
from fairdomain_hf.reports.markup import Table
from fairdomain_hf.reports.wording import count_cell, counted, metric_of, number, on_domain, percent, who
from fairdomain_hf.scoring.monitor.command import Watch
from fairdomain_hf.scoring.monitor.signals import BY_PERCENTILE
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.scoring.stats.summaries import group_by

CHANGED_FILE = "changed.csv"
_LABELS_TO_ASK_FOR = 200


def headline(watch: Watch) -> str:
    if not watch.watched:
        return "Nothing is watched yet."
    if not watch.alarms:
        return f"No alarm up to {max(each['last'] for each in watch.domains)}."
    if worse := [each for each in watch.alarms if each["from_labels"]]:
        return f"Alarm: the model has got worse{_on(worse)}."
    return f"Alarm: the model's outputs have moved{_on(watch.alarms)}."


def _on(alarms: list[Record]) -> str:
    return on_domain(listed(each["domain"] for each in alarms))


def findings(watch: Watch) -> list[str]:
    """Each scanner's first alarm without labels, and its first with them."""
    sentences = []
    for _, alarms in group_by(watch.alarms, "domain", "from_labels"):
        first = alarms[0]
        sentence = (
            f"{signal_title(first)} {first['direction']} from {figure(first, first['expected'])} to "
            f"{figure(first, first['observed'])}{on_domain(first['domain'])}{_for_whom(alarms)}. The alarm was raised "
            f"on {first['raised']}, and the change likely began on {first['onset']}."
        )
        sentences.append(sentence)
    if watch.alarms and not any(each["from_labels"] for each in watch.alarms):
        sentences.append("This does not show that the model is worse. The patients may have changed, or the images.")
    return sentences


def _for_whom(alarms: list[Record]) -> str:
    """The first alarm's patients, and who else has an alarm."""
    first, *others = dict.fromkeys(map(patients_of, alarms))
    return f", for {first}" + (f" (there are also alarms for {listed(others)})" if others else "")


def patients_of(record: Record) -> str:
    return "all patients" if record["group"] is None else who(record["attribute"], record["group"])


def signal_title(record: Record) -> str:
    title = metric_of({"metric": record["signal"]}).title
    title = title[0].upper() + title[1:] + (" percentile" if record["signal"] in BY_PERCENTILE else "")
    return f"{title} ({record['class_name']})" if record["class_name"] else title


def figure(record: Record, value: float) -> str:
    if record["signal"] in BY_PERCENTILE:
        return f"{100 * value:.0f}"
    return percent(value) if metric_of({"metric": record["signal"]}).is_share else number(value)


def alarm_table(watch: Watch, most: int | None = None) -> Table:
    rows = [
        [
            *(each[key] for key in ("raised", "onset", "domain")),
            patients_of(each),
            signal_title(each),
            *(figure(each, each[key]) for key in ("expected", "observed")),
            count_cell(each["n_patients"]),
        ]
        for each in watch.alarms[:most]
    ]
    footnotes = ["The figures are those of the patients from the onset until the alarm."]
    if len(rows) < len(watch.alarms):
        footnotes.append(f"The page lists all {len(watch.alarms)} alarms.")
    return Table(
        "Alarms", ["Raised", "Onset", "Scanner", "For", "Signal", "Expected", "Seen", "Patients"], [rows], footnotes
    )


def scanner_table(watch: Watch) -> Table:
    rows = [
        [
            *(each[key] for key in ("name", "first", "last")),
            *(count_cell(each[key]) for key in ("n", "n_patients", "n_labelled")),
            counted(each["n_reference"], "case") + ("" if each["has_own_reference"] else " of other scanners"),
        ]
        for each in watch.domains
    ]
    header = ["Scanner", "From", "To", "Cases", "Patients", "Labelled", "Reference"]
    rate = f"If nothing changes, the chance of any alarm in a year is at most {100 * watch.settings.false_alarms:g}%."
    return Table("Watched", header, [rows], [rate])


def next_steps(watch: Watch, folder: Path | None) -> list[tuple[str, str]]:
    """Each step, and its command if it has one."""
    if not watch.alarms:
        return []
    first = watch.alarms[0]
    steps = [
        (f"Ask what changed{on_domain(first['domain'])} around {first['onset']}: software, protocol or patients.", "")
    ]
    if folder is None:
        steps.append(("Run this again with --output-dir, to get the rows since the onset and what to run on them.", ""))
    else:
        steps += _commands(watch, folder / CHANGED_FILE)
    answer = "The alarm stands until the model is accepted again. Then give those predictions as --reference."
    return [*steps, (answer, "")]


def _commands(watch: Watch, changed: Path) -> list[tuple[str, str]]:
    settings = watch.settings
    flags = [word for name, edges in settings.bins.items() for word in ("--bins", _bins(name, edges))]
    given = {"attributes": ",".join(settings.attributes), "positive-label": settings.positive_label}
    given |= {"ids-within": settings.ids_within}
    flags += [word for name, value in given.items() if value for word in (f"--{name}", value)]

    def command(*words: object) -> str:
        return shlex.join(["fairdomain", *map(str, words), *flags])

    if any(each["from_labels"] for each in watch.alarms):
        steps = [("Audit the cases since the onset:", command("audit", changed, "--skip-missing"))]
        if watch.rows.planned.any():  # an audit takes one plan at a time
            steps = [("Audit the latest filled-in worklist, with `fairdomain audit`.", "")]
    else:
        plan = command("plan", changed, "--labels", _LABELS_TO_ASK_FOR, "--output-dir", f"{changed.parent}-labels")
        steps = [("Have some of the cases since the onset labelled, and audit them:", plan)]
    if any(each["signal"] == "score" for each in watch.watched):
        mend = "If only the threshold has slipped, `fairdomain calibrate` mends it. Otherwise use `fairdomain adapt`."
    else:
        mend = "If the model is worse, `fairdomain adapt` may mend it."
    return [*steps, (mend, "")]


def _bins(column: str, edges: list[float]) -> str:
    return f"{column}={','.join(f'{edge:.15g}' for edge in edges)}"
