"""The simulated cohort, drawn as it is read."""

from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from fairdomain_hf.data.cases import Case, Layout, LoadOptions, Problems
from fairdomain_hf.data.simulator import MODALITIES, Cohort
from fairdomain_hf.errors import InputError
from fairdomain_hf.images import MaskCoding


class SimulatedLayout(Layout):
    name = "simulated"
    simulated = True
    default_source, default_target = MODALITIES
    coding = MaskCoding.parse("0=background,1=rim,2=cup")
    other_columns = ("summary",)
    own_options = ("columns",)

    def __init__(self, source: str, options: LoadOptions) -> None:
        self.cohort = Cohort.parse(source)
        super().__init__(str(self.cohort), options)
        self.label_classes = ["normal", "glaucoma"]
        if options.columns not in (None, {"text": "summary"}):
            raise InputError("The simulated cohort takes only --columns text=summary, for its second style of note.")

    def files(self) -> list[Path]:
        return []

    def content(self) -> object:
        return self.source

    def cases(self, problems: Problems) -> list[Case]:
        draw = lru_cache(maxsize=1)(self.cohort.draw)  # A case's image and mask are read one after the other.

        def read(index: int, modality: str, part: int) -> np.ndarray:
            return draw(index, modality)[part]

        return [
            Case(
                where=f"{self.source}, {patient.name}",
                file_name=f"{modality}/{patient.name}.png",
                read_image=partial(read, index, modality, 0),
                read_mask=partial(read, index, modality, 1),
                label=patient.diagnosis,
                patient_id=patient.name,
                domain=modality,
                split=patient.split,
                text=patient.summary if self.options.columns else patient.note,
                columns={**patient.attributes, "summary": patient.summary},
            )
            for index, patient in enumerate(map(self.cohort.patient, range(self.cohort.patients)))
            for modality in MODALITIES
        ]
