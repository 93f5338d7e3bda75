# The figure is convergence.png. Its loss is the training loss, where the paper has the validation loss.
extends: common/fairvlm
title: FairVLM, figure 7
evaluate:
  split: validation
rows:
  SAMed, distance 0.1 to 0.3:
    {recipe: fairvlm-samed, min_distance: 0.1, max_distance: 0.3, baseline: "SAMed, distance 0.3 to 0.5 (default)"}
  SAMed, distance 0.3 to 0.5 (default):
    {recipe: fairvlm-samed, baseline: null}
  SAMed, distance 0.5 to 0.7:
    {recipe: fairvlm-samed, min_distance: 0.5, max_distance: 0.7, baseline: "SAMed, distance 0.3 to 0.5 (default)"}
  LViT, distance 0.1 to 0.3:
    {recipe: fairvlm-lvit, min_distance: 0.1, max_distance: 0.3, baseline: "LViT, distance 0.3 to 0.5 (default)"}
  LViT, distance 0.3 to 0.5 (default):
    {recipe: fairvlm-lvit, baseline: null}
  LViT, distance 0.5 to 0.7:
    {recipe: fairvlm-lvit, min_distance: 0.5, max_distance: 0.7, baseline: "LViT, distance 0.3 to 0.5 (default)"}
tables:
  - {metrics: [dice], columns: [overall, equity_scaled, srcp_yield], attributes: pooled, classes: mean, unit: percent}
figures: [convergence]
presets:
  small:
    settings:
      eval_strategy: steps
      eval_steps: 2
      max_attempts: 10
