# The trade-off figure is the paper's figure 6.
extends: common/fairvlm
title: FairVLM, table 9
inputs:
  protected: the attribute that ADV, GroupDRO and FEBS train on, which the paper does not name
defaults:
  protected: race
rows:
  SAMed: {recipe: fairvlm-samed, method: erm, baseline: null}
  SAMed+ADV: {recipe: fairvlm-samed, method: erm, objective: adversarial, objective_attributes: $protected, baseline: SAMed}
  SAMed+GroupDRO: {recipe: fairvlm-samed, method: erm, objective: group-dro, objective_attributes: $protected, baseline: SAMed}
  SAMed+FEBS:
    {recipe: fairvlm-samed, method: erm, objective: febs, febs_form: official, objective_attributes: $protected, baseline: SAMed}
  SAMed+FairVLM: {recipe: fairvlm-samed, baseline: SAMed}
  LViT: {recipe: fairvlm-lvit, method: erm, baseline: null}
  LViT+ADV: {recipe: fairvlm-lvit, method: erm, objective: adversarial, objective_attributes: $protected, baseline: LViT}
  LViT+GroupDRO: {recipe: fairvlm-lvit, method: erm, objective: group-dro, objective_attributes: $protected, baseline: LViT}
  LViT+FEBS:
    {recipe: fairvlm-lvit, method: erm, objective: febs, febs_form: official, objective_attributes: $protected, baseline: LViT}
  LViT+FairVLM: {recipe: fairvlm-lvit, baseline: LViT}
tables:
  - {metrics: [dice], columns: [equity_scaled, overall, groups, std, di, rpg], attributes: pooled, unit: percent}
figures: [convergence, tradeoff]
