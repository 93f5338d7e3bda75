# The last row of each model is not in the paper: DAFN is on, and no patient's attributes are known.
extends: common/fairvlm
title: FairVLM, table 13
rows:
  SAMed, no DAFN: {recipe: fairvlm-samed, dafn: none, baseline: null}
  SAMed, DAFN: {recipe: fairvlm-samed, baseline: "SAMed, no DAFN"}
  SAMed, DAFN in training only: {recipe: fairvlm-samed, protocol: dafn-off, baseline: "SAMed, DAFN"}
  SAMed, DAFN without attributes: {recipe: fairvlm-samed, protocol: attributes-withheld, baseline: "SAMed, DAFN"}
  LViT, no DAFN: {recipe: fairvlm-lvit, dafn: none, baseline: null}
  LViT, DAFN: {recipe: fairvlm-lvit, baseline: "LViT, no DAFN"}
  LViT, DAFN in training only: {recipe: fairvlm-lvit, protocol: dafn-off, baseline: "LViT, DAFN"}
  LViT, DAFN without attributes: {recipe: fairvlm-lvit, protocol: attributes-withheld, baseline: "LViT, DAFN"}
tables:
  - {metrics: [dice, iou], columns: [equity_scaled, di, rpg, std], attributes: pooled, unit: percent}
figures: [convergence, tradeoff]
