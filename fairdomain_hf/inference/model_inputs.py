"""What a model will make of a table's attributes and text, for the user to know before they trust its output."""

import pandas as pd

from fairdomain_hf.errors import InputError
from fairdomain_hf.models import FairProcessor
from fairdomain_hf.models.processing.processor import RARE_GROUPS
from fairdomain_hf.scoring.disclosure import count_text
from fairdomain_hf.tables.flags import header_name
from fairdomain_hf.tables.groups import columns_of


def told_frame(
    frame: pd.DataFrame, processor: FairProcessor, where: str, withhold: list[str] | None, prompt_column: str | None
) -> pd.DataFrame:
    """The table as the model is to read it. A column in which the model knows no value is refused."""
    withheld = columns_of(withhold or [])
    if stray := [name for name in withheld if name not in processor.columns]:
        raise InputError(
            f"--withhold names {stray[0]!r}, but the model reads: {', '.join(processor.columns) or 'none'}."
        )
    if prompt_column:
        if not processor.text_length:
            raise InputError("--prompt-column is for a model that reads text: samed or lvit.")
        frame = frame.assign(text=frame[checked_prompt_column(frame, prompt_column, where)])
    frame = frame.drop(columns=withheld, errors="ignore")
    for attribute, known in processor.attribute_groups.items():
        try:
            found = sorted(set(_groups(frame, attribute, processor).dropna()))
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        named = [group for group in known if group != RARE_GROUPS]
        # A single group that the model does not name may be one of its rare ones.
        if named and len(found) > (RARE_GROUPS in known) and set(found).isdisjoint(named):
            raise InputError(
                f"{where} has {attribute} as {', '.join(found[:10])}, but the model knows only {', '.join(named)}. "
                f"Write the groups as it knows them, or pass them as unknown with --withhold {attribute}."
            )
    return frame


def checked_prompt_column(frame: pd.DataFrame, prompt_column: str, where: str) -> str:
    texts = [name for name in frame if name not in ("label", "spacing")]
    if (column := header_name(prompt_column)) not in texts:
        raise InputError(f"{where} has no column {column!r} to take prompts from. It has: {', '.join(texts)}.")
    if not _has_text(frame[column]).any():
        raise InputError(f"The column {column!r} of {where} is empty in these rows. Name another --prompt-column.")
    return column


def input_notes(frame: pd.DataFrame, processor: FairProcessor) -> list[str]:
    """Where the model got less than it can read."""
    notes = []
    if absent := [name for name in processor.columns if name not in frame or not _has_text(frame[name]).any()]:
        notes.append(f"The model reads {', '.join(absent)}, and got {'them' if absent[1:] else 'it'} as unknown.")
    for attribute, known in processor.attribute_groups.items():
        if count := int((~_groups(frame, attribute, processor).dropna().isin(known)).sum()):
            got = "that of its rare groups" if RARE_GROUPS in known else "unknown"
            notes.append(
                f"For {count_text(count)} images, the model does not know their {attribute}, and got it as {got}."
            )
    if processor.text_length:
        if count := len(frame) - (int(_has_text(frame["text"]).sum()) if "text" in frame else 0):
            notes.append(f"{count} of {len(frame)} images have no text, and got the model's prompt template.")
        notes += truncation_note(processor, processor.prompts_of_rows(frame.to_dict("records")))
    return notes


def _has_text(column: pd.Series) -> pd.Series:
    return column.fillna("").astype(str).str.strip() != ""


def _groups(frame: pd.DataFrame, attribute: str, processor: FairProcessor) -> pd.Series:
    """Each row's group as the model reads it."""
    rows = frame.reindex(columns=processor.columns).to_dict("records")
    return pd.Series([processor.groups_of(row)[attribute] for row in rows], dtype=object)


def truncation_note(processor: FairProcessor, prompts: list[str]) -> list[str]:
    if count := processor.count_truncated(prompts):
        return [f"{count} of {len(prompts)} prompts are cut to their first {processor.text_length} tokens."]
    return []
