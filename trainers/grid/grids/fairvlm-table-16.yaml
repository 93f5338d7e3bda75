# The paper does not say what its STD ranges over, so it is given over groups and over rewordings of the prompt.
extends: common/fairvlm
title: FairVLM, table 16
rows:
  SAMed, 2 of 3:
    {recipe: fairvlm-samed, candidate_count: 3, counterfactual_count: 2, baseline: "SAMed, 3 of 5 (default)"}
  SAMed, 2 of 5:
    {recipe: fairvlm-samed, candidate_count: 5, counterfactual_count: 2, baseline: "SAMed, 3 of 5 (default)"}
  SAMed, 3 of 5 (default):
    {recipe: fairvlm-samed, baseline: null}
  SAMed, 4 of 5:
    {recipe: fairvlm-samed, candidate_count: 5, counterfactual_count: 4, baseline: "SAMed, 3 of 5 (default)"}
  SAMed, 5 of 7:
    {recipe: fairvlm-samed, candidate_count: 7, counterfactual_count: 5, baseline: "SAMed, 3 of 5 (default)"}
  LViT, 2 of 3:
    {recipe: fairvlm-lvit, candidate_count: 3, counterfactual_count: 2, baseline: "LViT, 3 of 5 (default)"}
  LViT, 2 of 5:
    {recipe: fairvlm-lvit, candidate_count: 5, counterfactual_count: 2, baseline: "LViT, 3 of 5 (default)"}
  LViT, 3 of 5 (default):
    {recipe: fairvlm-lvit, baseline: null}
  LViT, 4 of 5:
    {recipe: fairvlm-lvit, candidate_count: 5, counterfactual_count: 4, baseline: "LViT, 3 of 5 (default)"}
  LViT, 5 of 7:
    {recipe: fairvlm-lvit, candidate_count: 7, counterfactual_count: 5, baseline: "LViT, 3 of 5 (default)"}
tables:
  - metrics: [dice, iou]
    columns: [std, prompt_std, srcp_yield, train_minutes]
    attributes: pooled
    classes: mean
    unit: percent
figures: [convergence]
