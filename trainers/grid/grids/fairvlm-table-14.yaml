# The paper heads its values ES, but most equal the plain group means, which is what these tables give. Intersections
# are audited and not trained on, so the cells are those of table 9.
extends: common/fairvlm
title: FairVLM, table 14
attributes: [gender, ethnicity, race, language, gender*ethnicity, gender*race]
rows:
  SAMed: {recipe: fairvlm-samed, method: erm, baseline: null}
  SAMed+FairVLM: {recipe: fairvlm-samed, baseline: SAMed}
  LViT: {recipe: fairvlm-lvit, method: erm, baseline: null}
  LViT+FairVLM: {recipe: fairvlm-lvit, baseline: LViT}
tables:
  - {metrics: [dice, iou], columns: [groups], unit: percent}
figures: []
