# The cells are those of table 9.
extends: fairvlm-table-9
title: FairVLM, table 10
tables:
  - {metrics: [iou], columns: [equity_scaled, overall, groups, std, di, rpg], attributes: pooled, unit: percent}
