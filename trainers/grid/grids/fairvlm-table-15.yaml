# Thresholds are settings to choose, so they are scored on the validation split, as in the paper.
extends: common/fairvlm
title: FairVLM, table 15
evaluate:
  split: validation
rows:
  SAMed, similarity 0.85, distance 0.2 to 0.4:
    {recipe: fairvlm-samed, min_similarity: 0.85, min_distance: 0.2, max_distance: 0.4, baseline: "SAMed, default thresholds"}
  SAMed, default thresholds:
    {recipe: fairvlm-samed, baseline: null}
  SAMed, similarity 0.95, distance 0.4 to 0.6:
    {recipe: fairvlm-samed, min_similarity: 0.95, min_distance: 0.4, max_distance: 0.6, baseline: "SAMed, default thresholds"}
  LViT, similarity 0.85, distance 0.2 to 0.4:
    {recipe: fairvlm-lvit, min_similarity: 0.85, min_distance: 0.2, max_distance: 0.4, baseline: "LViT, default thresholds"}
  LViT, default thresholds:
    {recipe: fairvlm-lvit, baseline: null}
  LViT, similarity 0.95, distance 0.4 to 0.6:
    {recipe: fairvlm-lvit, min_similarity: 0.95, min_distance: 0.4, max_distance: 0.6, baseline: "LViT, default thresholds"}
tables:
  - metrics: [dice]
    columns: [overall, equity_scaled, di, rpg, srcp_yield]
    attributes: pooled
    classes: mean
    unit: percent
figures: [convergence, tradeoff]
presets:
  small:
    settings:
      max_attempts: 10
