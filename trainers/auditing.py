"""The audit at the end of a run."""

from typing import TYPE_CHECKING, Any

import pandas as pd
from tqdm.auto import tqdm
from transformers import AutoModel, TrainingArguments

from fairdomain_hf.groups import columns_of, parse_names
from fairdomain_hf.models import SEGMENTATION, FairProcessor
from fairdomain_hf.reports import WorstCases, print_audit, save_audit
from fairdomain_hf.scoring import audit
from fairdomain_hf.trainers.evaluation import score_cases
from fairdomain_hf.trainers.pool import metadata
from fairdomain_hf.trainers.prompting import truncation_note
from fairdomain_hf.trainers.roles import groups_by_file

if TYPE_CHECKING:
    from fairdomain_hf.trainers.run import Run


def audit_run(run: "Run") -> Any:
    """Audit the model as it was saved, so that the scores are those that its users will get."""
    args: TrainingArguments = run.trainer.args
    if not args.should_save:
        return None
    model = AutoModel.from_pretrained(run.folder / "model").to(args.device)
    processor = FairProcessor.from_pretrained(run.folder / "model")
    rows, facts, attributes = run.roles.audited, run.roles.facts, parse_names(run.recipe.attributes)
    segments = model.task == SEGMENTATION
    gallery = WorstCases(facts.mask_classes) if segments else None
    scores = score_cases(model, processor, rows, args.per_device_eval_batch_size, facts.mask_classes, gallery)
    cases = pd.DataFrame(tqdm(scores, "Scoring", len(rows), leave=False, disable=args.disable_tqdm))
    known = ["file_name", *["patient_id"] * facts.has_patient_ids, "domain", *columns_of(attributes)]
    scored = set(rows["domain"])  # a target may have no labels at all
    result = audit(
        metadata(rows)[known].join(cases),
        attributes,
        bins=run.recipe.cuts(),
        positive_label=model.config.class_names[1] if not segments and model.config.num_labels == 2 else None,
        source=[domain for domain in run.roles.sources if domain in scored and run.roles.targets],
        target=[domain for domain in run.roles.targets if domain in scored],
        notes=_notes(run, processor),
    )
    saved = run.folder / ("audit" if run.recipe.audit_split == "test" else f"audit-{run.recipe.audit_split}")
    save_audit(result, saved)
    if gallery is not None:
        gallery.save(saved)
    print_audit(result)
    print(f"The model is in {run.folder / 'model'}, and the report is {saved / 'report.html'}.")
    return result


def _notes(run: "Run", processor: FairProcessor) -> list[str]:
    notes = ["The images are simulated."] if run.roles.facts.simulated else []
    if run.recipe.audit_split != "test":
        notes.append(f"These are scores on the {run.recipe.audit_split} split.")
    if count := run.roles.unlabelled_in_audit:
        notes.append(f"{count} {run.recipe.audit_split} images have no label and are not scored.")
    for attribute, known in processor.attribute_groups.items():
        groups = groups_by_file(metadata(run.roles.audited), attribute, processor.bins).dropna()
        if count := int((~groups.isin(known)).sum()):
            notes.append(f"For {count} images, training never saw their {attribute}; the model got it as unknown.")
    if processor.text_length:
        notes += truncation_note(processor, processor.prompts_of_rows(metadata(run.roles.audited).to_dict("records")))
    return notes
