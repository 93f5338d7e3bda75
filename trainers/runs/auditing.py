"""The audit at the end of a run."""

from typing import TYPE_CHECKING, Any

from fairdomain_hf.data.selecting import metadata
from fairdomain_hf.inference.auditing import AuditPlan, save_with_gallery
from fairdomain_hf.inference.class_map import ClassMap
from fairdomain_hf.inference.model_inputs import input_notes
from fairdomain_hf.inference.predictor import Predictor
from fairdomain_hf.inference.scorer import Batching, Scorer
from fairdomain_hf.reports import print_audit
from fairdomain_hf.tables.groups import parse_names

if TYPE_CHECKING:
    from fairdomain_hf.trainers.runs.run import Run


def audit_run(run: "Run") -> Any:
    """Audit the model as it was saved, so that the scores are those that its users will get.

    Every process must call it, and scores its share of the cases. Only the main one gets the audit.
    """
    args, roles, recipe = run.trainer.args, run.roles, run.recipe
    predictor = Predictor.load(run.folder / "model", args.device)
    model_classes = predictor.model.config.class_names
    data_classes = roles.facts.mask_classes if predictor.segments else roles.facts.label_classes
    plan = AuditPlan(
        rows=roles.audited,
        facts=roles.facts,
        classes=ClassMap.by_name(data_classes if predictor.segments else model_classes, data_classes, model_classes),
        split=recipe.audit_split,
        unlabelled=roles.unlabelled_in_audit,
        attributes=parse_names(recipe.attributes),
        bins=recipe.cuts(),
        sources=roles.sources if roles.targets else [],
        targets=roles.targets,
    )
    frame = metadata(plan.rows)
    context = predictor.context(frame.to_dict("records"))
    scorer = Scorer(predictor, plan.rows, plan.classes, Batching.of(args, quiet=args.disable_tqdm))
    (scores,) = scorer.scores([context])
    if not args.should_save:
        return None
    result = plan.audit(scores, input_notes(frame, predictor.processor))
    saved = run.folder / ("audit" if plan.split == "test" else f"audit-{plan.split}")
    save_with_gallery(result, scorer, context, saved)
    print_audit(result)
    print(f"The model is in {run.folder / 'model'}, and the report is {saved / 'report.html'}.")
    return result
