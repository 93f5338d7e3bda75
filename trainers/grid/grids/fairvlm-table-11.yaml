# Each model is also scored on the style that it was trained on, which the paper leaves out: that is its baseline.
extends: common/fairvlm
title: FairVLM, table 11
inputs:
  manual_prompts: the column of prompts that clinicians wrote
  generated_prompts: the column of prompts that a language model wrote
rows:
  SAMed, manual to manual:
    {recipe: fairvlm-samed, columns: text=$manual_prompts, baseline: null}
  SAMed, manual to generated:
    recipe: fairvlm-samed
    columns: text=$manual_prompts
    evaluate: {columns: text=$generated_prompts}
    baseline: SAMed, manual to manual
  SAMed, generated to generated:
    {recipe: fairvlm-samed, columns: text=$generated_prompts, baseline: null}
  SAMed, generated to manual:
    recipe: fairvlm-samed
    columns: text=$generated_prompts
    evaluate: {columns: text=$manual_prompts}
    baseline: SAMed, generated to generated
  LViT, manual to manual:
    {recipe: fairvlm-lvit, columns: text=$manual_prompts, baseline: null}
  LViT, manual to generated:
    recipe: fairvlm-lvit
    columns: text=$manual_prompts
    evaluate: {columns: text=$generated_prompts}
    baseline: LViT, manual to manual
  LViT, generated to generated:
    {recipe: fairvlm-lvit, columns: text=$generated_prompts, baseline: null}
  LViT, generated to manual:
    recipe: fairvlm-lvit
    columns: text=$generated_prompts
    evaluate: {columns: text=$manual_prompts}
    baseline: LViT, generated to generated
tables:
  - {metrics: [dice, iou], columns: [equity_scaled, overall, di, rpg, std], attributes: pooled, unit: percent}
figures: [convergence]
presets:
  small:
    defaults:  # two styles of simulated note
      manual_prompts: text
      generated_prompts: summary
