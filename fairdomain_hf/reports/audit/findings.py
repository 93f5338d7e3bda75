"""What an audit found and what to do next, in words for a clinician. Every output opens with these."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter

from fairdomain_hf.errors import listed
from fairdomain_hf.reports.changes import change_findings
from fairdomain_hf.reports.wording import (
    also_seen,
    counted,
    is_confirmed,
    leading,
    metric_name,
    metric_of,
    number,
    p_value,
    percent,
    span,
    who,
)
from fairdomain_hf.scoring.audit.evidence import basis
from fairdomain_hf.scoring.stats.results import Record
from fairdomain_hf.scoring.stats.summaries import group_by
from fairdomain_hf.tasks import TASKS

MAX_FINDINGS = 4  # of each kind, in a summary


@dataclass(frozen=True)
class Summary:
    verdict: str | None
    headline: str
    detail: str
    findings: list[str]
    steps: list[str]

    @property
    def lines(self) -> list[str]:
        return [f"{self.headline} {self.detail}".strip(), *self.findings]


def summary_of(report: Record, full: bool = False) -> Summary:
    verdict = report["headline"]["verdict"]
    return Summary(verdict, *_headline(report), finding_lines(report, full), list(_next_steps(report)))


def finding_lines(report: Record, full: bool) -> list[str]:
    """Missed requirements and falls come first, then gaps, warnings and changes. `full` leaves none of them out."""
    found = report["headline"]
    kinds = [
        list(_flagged([each for each in found["degraded"] if each["kind"] != "floor"])),
        [_gap_finding(first, rest) for first, *rest in _gap_topics(report)],
        *(list(_flagged(members)) for _, members in group_by(found["warnings"], "kind")),
        list(_requirements(found)),
        list(_called_healthy(report)),
        list(_adjusted_findings(report)),
        list(_domain_changes(report)) or list(_overall(report)),
    ]
    lines = list(_flagged([each for each in found["degraded"] if each["kind"] == "floor"]))  # none is ever left out
    for kind in kinds:
        if full or len(kind) <= MAX_FINDINGS:
            lines += kind
        else:
            lines += [
                *kind[: MAX_FINDINGS - 2],
                f"{kind[MAX_FINDINGS - 2]} ({len(kind) - MAX_FINDINGS + 1} more like it.)",
            ]
    return lines


def explanation(result: Record) -> str:
    """One result's verdict, for the reader who looks at its plot."""
    if result["gap_interval"] is None:
        if result["p_value"] is not None:
            return "The gap was tested, but its size is withheld."
        return f"Not tested: {result['reason']}."
    text = f"Largest gap {number(result['gap'])} (95% interval {span(result['gap_interval'])})"
    if result["verdict"] == "disparity":
        survives = "" if is_confirmed(result) else ", so it may still be chance"
        return f"{text}. Corrected for all tests, {p_value(result['p_adjusted'])}{survives}."
    if result["verdict"] == "within_margin":
        return f"{text}, below the margin of {result['margin']:g}."
    if result["gap_interval"][1] < result["margin"] and result["reason"]:
        return f"{text}, below the margin, but {result['reason']}."
    needed = f" About {result['patients_needed']:,} more patients would settle it." if result["patients_needed"] else ""
    return f"{text}. This sample could miss a gap under {number(result['detectable_gap'])}.{needed}"


def _headline(report: Record) -> tuple[str, str]:
    found, unlabelled = report["headline"], _unlabelled(report)
    gaps, detail = _gap_headline(found, report["settings"])
    if found["verdict"] == "degraded":
        first = found["degraded"][0]
        where = _on([each["domain"] for each in found["degraded"] if each["kind"] == first["kind"]])
        claim = {"fall": "does worse", "chance": "is no better than chance", "floor": "misses a required score"}
        of = f" for {first['class_name']}" if first["kind"] == "chance" and first["class_name"] else ""
        also = f"It also does not serve all groups equally: {detail}" if found["gap_verdict"] == "disparity" else ""
        return f"Degraded: the model {claim[first['kind']]}{of}{where}.", also
    if found["verdict"] == "disparity":
        return gaps, detail
    if unlabelled:
        caution = "An audit without labels can warn, but can never show that a model works."
        if warned := [each["domain"] for each in found["warnings"] if each["domain"] in unlabelled]:
            return f"Warning: the model may not work{_on(warned) or ' on these images'}.", caution
        return f"No labels{_on(unlabelled)}, so the model is neither cleared nor faulted.", caution
    if found["warnings"]:
        return "No fault was proven, but there are warning signs.", detail if found["n_tests"] else ""
    if _not_shown(found):
        return "This sample cannot show that the model meets every requirement.", detail if found["n_tests"] else ""
    if found["gap_verdict"] is None and found.get("requirements"):
        return "The model meets every requirement.", gaps
    return gaps, detail


def _gap_headline(found: Record, settings: Record) -> tuple[str, str]:
    comparisons, tests = counted(found["n_comparisons"], "comparison"), counted(found["n_tests"], "test")
    margin = "the margin, the largest gap that you accept"
    if not settings["margins"]:
        margin += f" ({settings['margin']:g})"
    if found["gap_verdict"] is None:
        return "Groups were not compared.", ""
    if found["gap_verdict"] == "disparity":
        detail = f"{found['n_disparities']} of {comparisons} found a gap that chance does not explain."
        return "The model does not serve all groups equally.", detail
    if found["gap_verdict"] == "within_margin":
        detail = f"In {comparisons}, the sample rules out a gap as large as {margin}."
        return "Every gap is within the margin.", detail
    if not found["n_tests"]:
        return "This sample cannot say whether the model is fair.", "No two groups could be tested against each other."
    detail = f"{found['n_within_margin']} of {comparisons} ruled out a gap as large as {margin}."
    if found["n_before_correction"]:
        detail += f" {found['n_before_correction']} showed a gap that may be chance, given {tests}."
    return "No disparity was shown, but this sample cannot rule one out.", detail


def _unlabelled(report: Record) -> list[str]:
    return [domain["name"] for domain in report["domains"] if domain["labels"] == "none"]


def _on(domains: list[str]) -> str:
    return "" if set(domains) <= {"all"} else f" on {listed(domains)}"


def _sentence(domain: str, text: str) -> str:
    """`text` opens with a word of ours, never with a user's."""
    return f"{text[0].upper()}{text[1:]}" if domain == "all" else f"On {domain}, {text}"


def _writer(record: Record) -> Callable[[float | None], str]:
    return percent if metric_of(record).is_share else number


def _against(record: Record, value: float | None, reference: float | None) -> str:
    if value is None or reference is None:
        return f"{metric_name(record)}, figures withheld"
    return f"{metric_name(record)} {_writer(record)(value)} against {_writer(record)(reference)}"


def _flagged(findings: list[Record]) -> Iterator[str]:
    for _, members in group_by(findings, "kind", "domain", "attribute", "group"):
        first = leading(members)[0]
        rest = [each for each in members if each is not first]
        yield _sentence(first["domain"], _flag_text(first)) + also_seen(first, rest)


def _not_shown(found: Record) -> list[Record]:
    """Audits of earlier releases have no `requirements`."""
    return [each for each in found.get("requirements", []) if each["outcome"] == "not_shown"]


def _requirements(found: Record) -> Iterator[str]:
    """Those that are missed are among the findings."""
    for each in _not_shown(found):
        write, whom = _writer(each), f" for {whose_score(each)}" if each["attribute"] else ""
        figures = ""
        if each["interval"]:
            figures = f" It scores {write(each['value'])}, likely {' to '.join(map(write, each['interval']))}."
        required = f"the required {metric_name(each)} of {write(each['floor'])}"
        yield _sentence(each["domain"], f"{required} is not shown{whom}: {each['reason']}.{figures}")
    met = [f"{each['name']}={each['floor']:g}" for each in found.get("requirements", []) if each["outcome"] == "met"]
    if met:
        yield f"Shown to be met throughout: {listed(met, len(met))}."


def whose_score(requirement: Record) -> str:
    if requirement["attribute"] is None:
        return "everyone"
    if requirement["group"] is None:
        return f"a small group by {requirement['attribute']}"
    return who(requirement["attribute"], requirement["group"])


def _flag_text(finding: Record) -> str:
    kind, attribute, other = finding["kind"], finding["attribute"], finding["against"]
    if kind == "left_unlabelled":
        return "some cases chosen for labelling have no label. If they are the hard ones, the scores flatter."
    name, worse = metric_name(finding), metric_of(finding).if_worse
    figures = _against(finding, finding["value"], finding["reference"])
    whom = f" for {who(attribute, finding['group'])}" if finding["group"] else ""
    value = "" if finding["value"] is None else f" ({_writer(finding)(finding['value'])})"
    unsure = " The sample is too small to be sure." if kind.startswith("possible_") else ""
    match kind.removeprefix("possible_"):
        case "fall":
            return f"the model {worse} than on {other}: {figures}.{unsure}"
        case "chance":
            return f"the model's {name}{value} is no better than a coin toss would give.{unsure}"
        case "floor" if unsure and finding["value"] is None and finding["group"] is None:
            by = f" by {attribute}" if attribute else ""
            return f"the required {name} could not be checked for every group{by}."
        case "floor":
            required = "" if finding["reference"] is None else f" of {_writer(finding)(finding['reference'])}"
            return f"the model's {name}{whom}{value} {'may miss' if unsure else 'misses'} the requirement{required}."
        case "threshold_shift":
            return f"the model {worse} than on {other}: {figures}. That may be a trade against the other kind of error."
        case "unknown_worse":
            return f"the model {worse} for patients of unknown {attribute} than for “{other}”: {figures}."
        case "untested_gap":
            return f"the model {worse}{whom} than for “{other}”: {figures}. The group is too small to test."
        case "unfamiliar":
            share = "many" if finding["value"] is None else percent(finding["value"])
            usual = "any that the model was trained on, or had as its reference"
            return f"some images{whom} ({share} of them) are unlike {usual}."
        case "signal_shift":
            fell = finding["metric"] == "confidence" and (finding["value"] or 0) < (finding["reference"] or 0)
            change = "is less sure of itself" if fell else "behaves differently"
            return f"the model {change}{whom} than on {other}: {figures}."
        case "signal_gap":
            return f"the model is less sure of itself{whom} than for “{other}”: {figures}."
        case "unclear_direction":
            return (
                f"the model scores clearly differently than on {other}: {figures}. That was taken as a gain, by a "
                "guess at which way is better. Say which with --higher-is-better or --lower-is-better."
            )
    raise ValueError(f"There are no words for a finding of the kind {kind!r}.")


def _gap_topics(report: Record) -> list[list[Record]]:
    """The gaps of each domain and worst group, surest first. Those that may be chance count only if none is sure."""
    gaps = [each for each in report["results"] if each["verdict"] == "disparity"]
    gaps = [each for each in gaps if is_confirmed(each)] or gaps
    gaps = [each | {"worst": (basis(each)["surest_pair"] or [None])[0]} for each in gaps]
    topics = [members for _, members in group_by(gaps, "domain", "attribute", "worst")]
    return sorted(topics, key=lambda members: min(each["p_adjusted"] for each in members))


def _gap_finding(whole: Record, rest: list[Record]) -> str:
    result = basis(whole)
    if result["surest_pair"] is None:
        text = f"the model's {metric_name(result)} differs by {result['attribute']}. The figures are withheld."
    else:
        worst, best = result["surest_pair"]
        figures = _against(result, *(result["groups"][name]["value"] for name in (worst, best)))
        unit = " points" if metric_of(result).is_share else ""
        gap = "largest true gap" if len(result["groups"]) > 2 else "true gap"
        ends = " to ".join(f"{100 * end:.0f}" if unit else number(end) for end in result["gap_interval"])
        text = (
            f"the model {metric_of(result).if_worse} for {who(result['attribute'], worst)} than for “{best}”: "
            f"{figures}. The {gap} is likely {ends}{unit}."
        )
    text += "" if is_confirmed(result) else " It may be chance."
    return _sentence(result["domain"], text) + also_seen(result, rest) + _explained(result)


def _explained(result: Record) -> str:
    if not result["explanations"]:
        return ""
    first = result["explanations"][0]
    share, rest = "much", ""
    size = "" if first["gap"] is None else f", by {number(first['gap'])}"
    if first.get("reverses"):
        runs = "runs" if first["verdict"] == "disparity" else "may run"
        return f" Among patients alike in {covariate_names(first)}, the gap {runs} the other way{size}."
    if first["gap"] is not None:
        share = "all" if first["share"] > 0.95 else f"about {first['share']:.0%}"
        rest = f": among like patients it is {number(first['gap'])}"
    text = f"Differences in {covariate_names(first)} account for {share} of the gap{rest}"
    return f" {text}. It is still a gap for these patients."


def covariate_names(adjusted: Record) -> str:
    return listed("the structure's size" if name == "size" else name for name in adjusted["covariates"])


def _called_healthy(report: Record) -> Iterator[str]:
    shares = (each for each in report["results"] if each["metric"] == "called_healthy" and each["overall"] is not None)
    for shared, results in group_by(shares, "domain"):
        text = f"the model called {percent(results[0]['overall'])} of the sick patients healthy"
        groups = [
            (group["value"], who(result["attribute"], name))
            for result in results
            for name, group in result["groups"].items()
            if group["tested"]
        ]
        most = f", and most often ({percent(max(groups)[0])}) those of {max(groups)[1]}" if len(groups) > 1 else ""
        yield _sentence(shared["domain"], f"{text}{most}.")


def _adjusted_findings(report: Record) -> Iterator[str]:
    results = [basis(each) for each in leading(report["results"]) if basis(each)["adjusted"]]
    for _, members in group_by(results, "domain", "attribute"):
        result = next((each for each in members if each["verdict"] == "disparity"), members[0])
        adjusted, subject = result["adjusted"], f"the {result['attribute']} gap in {metric_name(result)}"
        if adjusted["gap"] is None or adjusted["gap_interval"] is None:
            text = f"{subject} cannot be adjusted for {covariate_names(adjusted)}: {adjusted['reason']}."
        else:
            meaning = {"disparity": "A gap remains.", "within_margin": "That is within the margin."}
            if adjusted.get("reverses"):
                meaning["disparity"] = "Among them, it runs the other way."
            text = (
                f"{subject} is {number(result['gap'])}, and {number(adjusted['gap'])} "
                f"({span(adjusted['gap_interval'])}) among patients alike in {covariate_names(adjusted)}. "
                f"{meaning.get(adjusted['verdict'], 'It is unclear whether any remains.')}"
            )
        yield _sentence(result["domain"], text)


def _domain_changes(report: Record) -> Iterator[str]:
    flagged = [*report["headline"]["degraded"], *report["headline"]["warnings"]]
    told = {(each["against"], each["domain"]) for each in flagged if each["kind"].endswith("fall")}
    for shared, changes in group_by(report["changes"], "source", "target"):
        source, target = shared.values()
        yield from change_findings(changes, f"From {source} to {target}", overall=(source, target) not in told)


def _overall(report: Record) -> Iterator[str]:
    """A model can treat all groups alike and still be poor. Where domains are compared, their findings say this."""
    for shared, results in group_by([] if report["changes"] else leading(report["results"]), "domain"):
        scored = [basis(first) for _, (first, *_) in group_by(results, "metric", "class_name")]
        scored = [each for each in scored if each["overall"] is not None]
        if len(scored) > MAX_FINDINGS and report["task"] in TASKS:
            own = sorted((each for each in scored if each["metric"] == scored[0]["metric"]), key=itemgetter("overall"))
            scores = f"from {_score(own[0])} to {_score(own[-1])}"
        else:
            scores = listed(map(_score, scored)) if scored else ""
        if scores:
            yield _sentence(shared["domain"], f"over all patients, the model scores {scores}.")


def _score(result: Record) -> str:
    return f"{metric_name(result)} {_writer(result)(result['overall'])}"


def _next_steps(report: Record) -> Iterator[str]:
    found, unlabelled = report["headline"], _unlabelled(report)
    if found["degraded"]:
        where = _on([each["domain"] for each in found["degraded"]])
        yield f"Do not rely on the model{where} until it has been mended and audited again."
    gaps = [basis(first) for first, *_ in _gap_topics(report) if is_confirmed(first)]
    flagged = [each for each in found["warnings"] if each["group"]]
    groups = [who(each["attribute"], each["surest_pair"][0]) for each in gaps if each["surest_pair"]]
    if groups := groups + [who(each["attribute"], each["group"]) for each in flagged]:
        yield f"Have a clinician check the model's results for {listed(groups, 3)}. Do the errors matter clinically?"
    if found["degraded"] or gaps:
        yield "Have the model adapted to a few of your labelled images (fairdomain adapt), or tell its maker."
    if unlabelled:
        yield f"Have a sample of the cases{_on(unlabelled)} labelled (fairdomain plan chooses them), and audit again."
    if unknown := [each["attribute"] for each in found["warnings"] if each["kind"] == "unknown_worse"]:
        yield f"Find out who the patients of unknown {listed(unknown)} are, and audit again."
    if any(each["kind"] == "left_unlabelled" for each in found["warnings"]):
        yield "Have the rest of the chosen cases labelled."
    if any(each["kind"] == "threshold_shift" for each in found["warnings"]):
        yield "Name the scanner or site that the threshold was set for, with --source, and audit again."
    if groups := [whose_score(each) for each in _not_shown(found) if each["domain"] not in unlabelled]:
        above_all = f", above all of {listed(groups, 3)}" if set(groups) != {"everyone"} else ""
        yield f"Do not read a requirement that is not shown as met. Label more patients{above_all}, and audit again."
    is_unsure = any(each["kind"].startswith("possible_") for each in found["warnings"])
    if found["verdict"] == "inconclusive" and not unlabelled and (found["gap_verdict"] == "inconclusive" or is_unsure):
        yield _more_patients(report)
    if not report["settings"]["attributes"]:
        yield "Name the patient groups to compare, with --attributes."
    if found["verdict"] == "within_margin":
        covered = listed(report["settings"]["attributes"])
        yield f"Audit again when the model, the scanner or the patients change. This audit covers only {covered}."


def _more_patients(report: Record) -> str:
    results = [basis(each) for each in leading(report["results"])]
    needs = [each for each in results if each["patients_needed"]]
    if not needs:
        return "Do not read this as a pass. Label more patients, above all in the smallest groups, and audit again."
    main = [each for each in needs if each["metric"] == needs[0]["metric"]]
    most = max(main, key=lambda each: each["patients_needed"])
    return (
        f"Do not read this as a pass. About {most['patients_needed']:,} more labelled patients{_on([most['domain']])} "
        f"would settle whether the {most['attribute']} gap in {metric_name(most)} is under {most['margin']:g}."
    )
