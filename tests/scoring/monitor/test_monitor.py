"""All the scores here are simulated."""

import json
import shlex
import stat

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import expit

from fairdomain_hf import InputError, monitor
from fairdomain_hf.cli import main
from fairdomain_hf.reports.monitor.output import save_watch
from fairdomain_hf.reports.monitor.summary import headline, next_steps
from fairdomain_hf.scoring.cases.decision import ClassRule, DecisionRule
from fairdomain_hf.tables.rows import read_table

START = pd.Timestamp("2026-01-01")


def cases(seed, days=60, a_day=30, old_share=0.3):
    """The old are ill more often. `logit` is for a test to change, and `scored` makes the score of it."""
    rng, count = np.random.default_rng(seed), days * a_day
    is_old = rng.random(count) < old_share
    label = (rng.random(count) < np.where(is_old, 0.7, 0.2)).astype(int)
    return pd.DataFrame(
        {
            "patient_id": [f"p{seed}-{number}" for number in range(count)],
            "domain": "ct",
            "date": START + pd.to_timedelta(np.arange(count) // a_day, "D"),
            "age": np.where(is_old, 70, 40),
            "label": label,
            "logit": 3 * label - 1.5 + rng.normal(size=count),
        }
    )


def scored(table, shift=0.0):
    return table.assign(score=expit(table["logit"] + shift)).drop(columns="logit")


def unlabelled(table, shift=0.0):
    return scored(table, shift).drop(columns="label")


ACCEPTED = scored(cases(0)).drop(columns="date")
LATER = cases(1)
FEBRUARY = LATER["date"] >= "2026-02-01"


def near(alarm, key, date, days=2):
    return abs((pd.Timestamp(alarm[key]) - pd.Timestamp(date)).days) <= days


def test_an_alarm_names_the_scanner_the_group_and_the_onset():
    other = cases(2).assign(domain="mr")
    table = pd.concat([unlabelled(LATER, 2 * (FEBRUARY & (LATER["age"] > 60))), unlabelled(other)])
    accepted = pd.concat([ACCEPTED, scored(cases(3)).drop(columns="date").assign(domain="MR")])
    alarms = monitor(table, reference=accepted, attributes=["age"]).to_dict()["alarms"]
    first = alarms[0]
    assert [first[key] for key in ("domain", "attribute", "group", "signal")] == ["ct", "age", "60+", "score"]
    assert (first["direction"], first["from_labels"]) == ("rose", False)
    assert near(first, "onset", "2026-02-01")
    assert "2026-02-01" <= first["raised"] <= "2026-02-07"
    assert {(each["domain"], each["group"]) for each in alarms} <= {("ct", "60+"), ("ct", None)}


def test_a_change_within_the_margin_raises_no_alarm():
    table = unlabelled(LATER, 1.0 * FEBRUARY)
    assert monitor(table, ACCEPTED).alarms
    assert not monitor(table, ACCEPTED, margin=0.3).alarms
    assert {each["signal"] for each in monitor(table, ACCEPTED, margin="0.3,score=0.05").alarms} == {"score"}


def test_a_changing_mix_of_named_groups_raises_no_alarm():
    table = scored(cases(4, old_share=0.9))
    assert monitor(table, ACCEPTED).alarms
    assert not monitor(table, ACCEPTED, ["age"]).alarms


def test_a_patients_many_images_count_as_one_patient():
    def repeated(table):
        return table.loc[table.index.repeat(20)]

    table, accepted = repeated(unlabelled(cases(5, a_day=3))), ACCEPTED
    assert not monitor(table, accepted).alarms
    assert monitor(table.drop(columns="patient_id"), accepted).alarms


def test_small_references_raise_few_false_alarms():
    years = ((scored(cases(seed, 120)), scored(cases(seed + 100, 2)).drop(columns="date")) for seed in range(10, 26))
    assert sum(bool(monitor(*year, ["age"], margin=1e-6).alarms) for year in years) <= 2


def hard_stream(seed):
    """It has returning patients, late labels by a plan, and a scanner and a group that come later."""
    rng, table = np.random.default_rng(seed), cases(seed, 70, 24)
    day = (table["date"] - START).dt.days
    table["domain"] = np.where(rng.random(len(table)) < 0.4 * (day > 25), rng.choice(["b", "a"], len(table)), "ct")
    table["age"] = table["age"].mask((day > 40) & (rng.random(len(table)) < 0.1))
    table["patient_id"] = table["domain"] + pd.Series(rng.integers(1500, size=len(table))).astype(str)
    table["label_chance"] = rng.choice([0.6, 1], len(table))
    table["label"] = table["label"].where(rng.random(len(table)) < table["label_chance"])
    table["label_date"] = table["date"] + pd.to_timedelta(rng.integers(15, size=len(table)), "D")
    return scored(table, rng.uniform(0.9, 1.6) * (day > rng.integers(10, 35)))


@pytest.mark.parametrize("seed", range(4))
def test_a_later_run_raises_the_same_alarms_on_the_same_dates(seed):
    table = hard_stream(seed)
    alarms = monitor(table, ACCEPTED, ["age"]).alarms
    assert len({each["raised"] for each in alarms}) > 3
    assert {each["from_labels"] for each in alarms} == {True, False}
    raised = pd.to_datetime([each["raised"] for each in alarms])
    for today in sorted({*raised[::3], *(raised[1::3] - pd.Timedelta(days=1))}):
        known = table[table["date"] <= today].sample(frac=1, random_state=seed)
        known.loc[known["label_date"] > today, ["label", "label_date"]] = np.nan
        assert monitor(known, ACCEPTED, ["age"]).alarms == [each for each in alarms if each["raised"] <= str(today)]


def test_late_labels_raise_the_alarm_when_they_come_and_date_it_by_the_scan():
    table = scored(LATER).assign(label_date=LATER["date"] + pd.Timedelta(days=30))
    table["label"] = table["label"].mask(FEBRUARY, np.random.default_rng(0).permutation(table["label"]))
    alarms = monitor(table, ACCEPTED).alarms
    assert {each["signal"] for each in alarms} == {"sensitivity", "specificity"}
    assert all(each["raised"] >= "2026-03-03" and near(each, "onset", "2026-02-01", 3) for each in alarms)


def test_a_model_that_gets_better_raises_no_alarm_from_its_labels():
    table = scored(LATER)
    worse = ACCEPTED.assign(label=ACCEPTED["label"].mask(np.arange(len(ACCEPTED)) % 4 == 0, 1 - ACCEPTED["label"]))
    assert not monitor(table, worse).alarms


def test_labels_by_a_plan_are_weighted_and_unasked_ones_are_not_used():
    table = scored(cases(6, 100))
    chance = np.where(table["score"] > 0.5, 1, 0.1)
    chosen = np.random.default_rng(0).random(len(table)) < chance
    planned = table.assign(label=table["label"].where(chosen))
    assert [each["signal"] for each in monitor(planned, ACCEPTED).alarms] == ["specificity"]
    assert not monitor(planned.assign(label_chance=chance), ACCEPTED).alarms
    missed = (table["label"] == 1) & (table["score"] < 0.5)
    complaints = table.assign(label=table["label"].where(chosen | missed), label_chance=chance, to_label=chosen)
    assert not monitor(complaints, ACCEPTED).alarms


def test_a_scanner_that_the_reference_lacks_is_compared_with_all_of_it():
    table = pd.concat([unlabelled(LATER), unlabelled(cases(2), 1.5)[FEBRUARY].assign(domain="new")])
    watch = monitor(table, ACCEPTED)
    assert {(each["domain"], each["onset"]) for each in watch.alarms} == {("new", "2026-02-01")}
    assert [each["has_own_reference"] for each in watch.domains] == [True, False]
    assert sum(scanner.share for scanner in watch.scanners) == pytest.approx(0.8 + 0.2 / 2)


def test_a_scanner_has_the_references_name_however_the_rows_name_it():
    for table in (unlabelled(LATER).assign(domain="CT "), unlabelled(LATER).drop(columns="domain")):
        assert [(each["name"], each["has_own_reference"]) for each in monitor(table, ACCEPTED).domains] == [
            ("ct", True)
        ]


def test_an_alarm_stands_until_a_new_reference_answers_it():
    briefly = unlabelled(LATER, 2 * LATER["date"].between("2026-01-10", "2026-01-14"))
    assert monitor(briefly, ACCEPTED).alarms
    assert not monitor(briefly, ACCEPTED, since="2026-01-15").alarms
    lasting = unlabelled(LATER, 2 * (LATER["date"] >= "2026-01-10"))
    watch = monitor(lasting, lasting[lasting["date"].between("2026-01-10", "2026-01-31")])
    assert (watch.alarms, watch.domains[0]["first"]) == ([], "2026-02-01")


def test_a_saved_rule_decides_the_reference_and_rows_that_have_no_label_yet(tmp_path):
    rule = DecisionRule("classification", {"1": ClassRule(0.1)})
    rule.save(tmp_path)
    assert not monitor(unlabelled(LATER), ACCEPTED, threshold=tmp_path).alarms
    table = unlabelled(LATER, -1.0 * FEBRUARY)
    by_rule, by_number = (monitor(table, ACCEPTED, threshold=each) for each in (rule, 0.1))
    (called,) = (each for each in by_rule.alarms if each["signal"] == "called_positive")
    assert called["expected"] == pytest.approx((ACCEPTED["score"] >= 0.1).mean(), abs=1e-4)
    assert by_rule.alarms == by_number.alarms
    assert set(by_rule.changed_rows()["threshold:1"]) == {0.1}
    json.dumps(by_rule.to_dict())
    carried = {"threshold:1": 0.1}
    assert monitor(table.assign(**carried), ACCEPTED.assign(**carried)).alarms == by_number.alarms


def test_the_audit_that_is_named_after_an_alarm_from_labels_runs(tmp_path):
    watch = monitor(scored(LATER, 2 * FEBRUARY).assign(label=LATER["label"].where(LATER.index % 3 == 0)), ACCEPTED)
    save_watch(watch, tmp_path)
    assert headline(watch) == "Alarm: the model has got worse on ct."
    (command,) = (command for _, command in next_steps(watch, tmp_path) if command)
    assert main([*shlex.split(command)[1:], "--resamples", "100"]) == 0


def test_findings_are_watched_each_alone_while_their_labels_are_awaited():
    def findings(first, second, shift=0.0):
        own = {"label:mass": second["label"], "score:mass": expit(second["logit"] + shift)}
        return scored(first).rename(columns={"label": "label:edema", "score": "score:edema"}).assign(**own)

    accepted, table = findings(cases(0), cases(7)).drop(columns="date"), findings(LATER, cases(8), -2 * FEBRUARY)
    waiting = table.assign(**{name: table[name].mask(FEBRUARY) for name in ("label:edema", "label:mass")})
    for given in (waiting, table.drop(columns=["label:edema", "label:mass"])):
        alarms = monitor(given, accepted).alarms
        assert {(each["class_name"], each["from_labels"]) for each in alarms} == {("mass", False)}
    assert ("mass", "sensitivity") in {(each["class_name"], each["signal"]) for each in monitor(table, accepted).alarms}


def test_a_segmenters_outputs_and_dice_are_watched():
    def outputs(seed, changed):
        rng, count = np.random.default_rng(seed), len(LATER)
        columns = {
            "confidence:cup": rng.normal(0.9 - 0.02 * changed, 0.01, count),
            "size:cup": rng.lognormal(-4 + 0.3 * changed, 0.2, count),
            "unfamiliar": (rng.random(count) < 0.01 + 0.3 * changed).astype(int),
            "dice:cup": np.where(np.arange(count) % 5, np.nan, rng.beta(18 - 12 * changed, 2, count)),
        }
        return LATER[["patient_id", "date"]].assign(**columns)

    accepted = outputs(0, 0).drop(columns="date")
    assert not monitor(outputs(1, 0), accepted).alarms
    moves = {each["signal"]: each["direction"] for each in monitor(outputs(1, FEBRUARY), accepted).alarms}
    assert moves == {"confidence": "fell", "size": "rose", "unfamiliar": "rose", "dice": "fell"}


def test_masks_are_scored_as_they_come(tmp_path):
    for name, width in (("drawn", 8), ("half", 4)):
        Image.fromarray(np.uint8(np.tile(np.arange(16) < width, (16, 1)))).save(tmp_path / f"{name}.png")
    table = pd.DataFrame({"prediction_file_name": "drawn.png", "mask_file_name": ["drawn.png"] * 100})
    table.to_csv(tmp_path / "accepted.csv", index=False)
    table.assign(date="2026-01-01", mask_file_name=["half.png", ""] * 50).to_csv(tmp_path / "new.csv", index=False)
    (alarm,) = monitor(tmp_path / "new.csv", tmp_path / "accepted.csv").alarms
    assert (alarm["signal"], alarm["expected"], alarm["observed"], alarm["n_patients"]) == ("dice", 1, 0.6667, 50)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table.drop(columns="date"), {}, "has no column date"),
        (lambda table: table.assign(date=table["date"].mask(table.index == 7)), {}, "row 7: date is missing"),
        (lambda table: table.assign(label="pending"), {}, "the label is 'pending', but those of the reference are"),
        (lambda table: table.rename(columns={"score": "confidence"}).drop(columns="label"), {}, "no column score"),
        (lambda table: table.assign(label_chance=0), {}, "label_chance is 0"),
        (lambda table: table, {"attributes": "sex"}, "no column 'sex'"),
        (lambda table: table, {"margin": "sensitivty=0.1"}, "Did you mean sensitivity"),
        (lambda table: table, {"since": "1/2/26"}, "--since is a day such as"),
        (lambda table: table, {"threshold": "sensitivity=0.9"}, "fairdomain calibrate"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, options, message):
    with pytest.raises(InputError, match=message):
        monitor(change(scored(LATER)), ACCEPTED, **options)


def test_the_command_exits_with_3_and_names_a_plan_whose_labels_come_back(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = unlabelled(LATER, 2 * FEBRUARY).assign(domain="<b>ct</b>", file_name=LATER["patient_id"] + ".png")
    table = table.rename(columns={"domain": "scanner_model"})
    ACCEPTED.assign(domain="<b>ct</b>").to_csv("accepted.csv", index=False)
    table[~FEBRUARY].to_csv("january.csv", index=False)
    table[FEBRUARY].to_csv("february.csv", index=False)
    flags = ["--reference", "accepted.csv", "--attributes", "age", "--threshold", "0.4", "--output-dir", "watch"]
    flags += ["--columns", "domain=scanner_model"]
    with pytest.raises(SystemExit, match="3"):
        main(["monitor", "january.csv", "february.csv", *flags])
    printed, page = capsys.readouterr().out, (tmp_path / "watch/monitor.html").read_text()
    assert "outputs have moved" in printed
    assert "got worse" not in printed
    assert "onset 2026-02-01" in page
    assert "<b>ct" not in page
    assert json.loads((tmp_path / "watch/monitor.json").read_text())["alarms"][0]["onset"] == "2026-02-01"
    assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "watch").iterdir()} == {0o600}

    (plan,) = (shlex.split(line) for line in printed.splitlines() if line.strip().startswith("fairdomain plan"))
    assert main(plan[1:]) == 0
    path = f"{plan[plan.index('--output-dir') + 1]}/worklist.csv"
    worklist = read_table(path)
    truth = LATER.set_index("patient_id")["label"][worklist["patient_id"]].to_numpy()
    worklist.assign(label=truth, label_date="2026-03-20").to_csv(path, index=False)
    with pytest.raises(SystemExit, match="3"):
        main(["monitor", "january.csv", "february.csv", path, *flags])
    alarms = json.loads((tmp_path / "watch/monitor.json").read_text())["alarms"]
    assert {(each["signal"], each["raised"]) for each in alarms if each["from_labels"]} == {
        ("specificity", "2026-03-20")
    }
    assert json.loads((tmp_path / "watch/monitor.json").read_text())["domains"][0]["n"] == len(table)
    capsys.readouterr()
    assert main(["audit", path, "--resamples", "100"]) == 0
    assert "0.4 or more counts as positive" in " ".join(capsys.readouterr().out.split())

    assert main(["monitor", "january.csv", *flags]) == 0
    assert "No alarm up to 2026-01-31" in capsys.readouterr().out
    assert sorted(path.name for path in (tmp_path / "watch").iterdir()) == ["monitor.html", "monitor.json"]
