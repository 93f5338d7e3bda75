"""The audit at the end of a run, and the record of what the run learned from."""

import copy
from dataclasses import replace
from typing import Any

from fairdomain_hf.data.case_rows import Cases
from fairdomain_hf.errors import InputError
from fairdomain_hf.inference.evaluation.audit_plan import AuditPlan, save_with_gallery, subject
from fairdomain_hf.inference.labels import LABELS
from fairdomain_hf.inference.model_inputs import input_notes
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.inference.scorer import Batching, Scorer
from fairdomain_hf.inference.seen import SEEN_FILE, record_seen, run_of
from fairdomain_hf.models import ARCHITECTURES, present
from fairdomain_hf.models.foreign.wrapped import WrappedModel
from fairdomain_hf.models.parts.lora import has_lora, merged
from fairdomain_hf.reports import print_audit
from fairdomain_hf.trainers.runs.setup import PreparedRun


def record_run(run: PreparedRun) -> None:
    """Write `seen.json` if the run lacks it. Call it in the main process."""
    if not (run.folder / SEEN_FILE).exists():
        roles = run.roles
        selected = [roles.validation] if run.trainer.args.load_best_model_at_end else []
        record_seen(run.folder, [roles.source, roles.target], selected, _earlier(run), held_out=[roles.audited])


def audit_run(run: PreparedRun) -> Any:
    """Audit the model as it was saved, so that the scores are those that its users will get.

    Every process must call it, and scores its share of the cases. Only the main one gets the audit.
    """
    args = run.trainer.args
    predictor = _saved(run)
    plan = _plan(run, predictor)
    context = predictor.context(plan.cases.frame.to_dict("records"))
    scorer = Scorer(predictor, plan.cases, plan.classes, Batching.of(args, quiet=args.disable_tqdm))
    (scores,) = scorer.scores([context])
    if not args.should_save:
        return None
    record_run(run)
    result = plan.audit(scores, input_notes(plan.cases.frame, predictor.processor))
    saved = run.folder / ("audit" if plan.split == "test" else f"audit-{plan.split}")
    save_with_gallery(result, scorer, context, saved)
    print_audit(result)
    print(f"The model is in {run.folder / 'model'}, and the report is {saved / 'report.html'}.")
    return result


def _saved(run: PreparedRun) -> Predictor:
    folder, network, device = run.folder / "model", run.trainer.network, run.trainer.args.device
    if not isinstance(network, WrappedModel):
        return Predictor.load(folder, device)
    # A wrapped module's code is not saved, so its weights go into a copy of the one that was trained.
    module = (merged(network) if has_lora(network) else copy.deepcopy(network)).network
    model, processor = present(folder, module=module)
    return Predictor.load(model, device, processor)


def _plan(run: PreparedRun, predictor: Predictor) -> AuditPlan:
    roles, recipe, task, names = run.roles, run.recipe, predictor.model.task, predictor.class_names
    plan = AuditPlan(
        cases=Cases(roles.audited),
        facts=roles.facts,
        classes=predictor.in_order(LABELS[task].by_name(task.classes_in(roles.facts), names), roles.facts),
        split=recipe.audit_split,
        attributes=recipe.attributes or [],
        bins=recipe.bins or {},
        sources=roles.sources if roles.targets else [],
        targets=roles.targets,
        options=subject(run.folder, recipe.data, predictor.model),
    )
    # A model that was trained further may have met these cases in its earlier run. That must not cost this one's audit.
    try:
        unseen, notes = plan.unseen_by(run_of(_earlier(run)), {plan.split: plan.rows})
    except InputError:
        unseen, notes = None, []
    if unseen is None or not unseen.any():
        plan = replace(plan, notes=["The model that this run began with may have trained on these patients."])
    else:
        plan = plan.keeping(unseen, [f"Of the run that this one began with: {note}" for note in notes])
    return plan.scorable(task.label_column)


def _earlier(run: PreparedRun) -> Any:
    """The stored model that the run began with."""
    return None if isinstance(run.recipe.model, str) and run.recipe.model in ARCHITECTURES else run.recipe.model
