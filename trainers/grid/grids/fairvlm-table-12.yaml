# The paper does not say how eye classes map to lung lesions, or where these sets' groups come from. The map is an
# input here, nothing is fine-tuned, and a set without attributes gets no measures of fairness.
extends: common/fairvlm
title: FairVLM, table 12
inputs:
  mosmed: the MosMedData+ folder
  qata: the QaTa-COV19 folder
  label_map: the model's class for each class of those two sets, such as lesion=cup
rows:
  SAMed, MosMedData+ to MosMedData+:
    <<: &own_data  # what describes FairSeg's files does not describe these
      {method: erm, baseline: null, prompt_template: null, prompts: null, columns: null, mask_values: null,
       split_lists: null, race_coding: null}
    recipe: fairvlm-samed
    data: $mosmed
  SAMed+FairVLM, FairSeg to MosMedData+:
    recipe: fairvlm-samed
    evaluate: {data: $mosmed, label_map: $label_map, same_patients: false}
    baseline: SAMed, MosMedData+ to MosMedData+
  SAMed, QaTa-COV19 to QaTa-COV19:
    {<<: *own_data, recipe: fairvlm-samed, data: $qata}
  SAMed+FairVLM, FairSeg to QaTa-COV19:
    recipe: fairvlm-samed
    evaluate: {data: $qata, label_map: $label_map, same_patients: false}
    baseline: SAMed, QaTa-COV19 to QaTa-COV19
  LViT, MosMedData+ to MosMedData+:
    {<<: *own_data, recipe: fairvlm-lvit, data: $mosmed}
  LViT+FairVLM, FairSeg to MosMedData+:
    recipe: fairvlm-lvit
    evaluate: {data: $mosmed, label_map: $label_map, same_patients: false}
    baseline: LViT, MosMedData+ to MosMedData+
  LViT, QaTa-COV19 to QaTa-COV19:
    {<<: *own_data, recipe: fairvlm-lvit, data: $qata}
  LViT+FairVLM, FairSeg to QaTa-COV19:
    recipe: fairvlm-lvit
    evaluate: {data: $qata, label_map: $label_map, same_patients: false}
    baseline: LViT, QaTa-COV19 to QaTa-COV19
tables:
  - metrics: [dice, iou]
    columns: [equity_scaled, overall, di, rpg, std]
    attributes: pooled
    classes: mean
    unit: percent
figures: [convergence]
presets:
  small:
    defaults:  # two further simulated cohorts stand in for the lung sets
      mosmed: simulated:patients=40,size=64,seed=1
      qata: simulated:patients=40,size=64,seed=2
      label_map: rim=rim,cup=cup
