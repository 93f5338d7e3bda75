# Every classification method at its default settings, from en-face to SLO. Nothing was tuned on this grid.
extends: simulated-segmentation
title: Classification
budget:
  per_device_train_batch_size: 18  # the usual 16, rounded up for the three environments
settings:
  model: classifier
rows:
  erm: {method: erm, domain: [source, target]}
  robust: {method: robust}
  cgdm: {method: cgdm}
  irm: {method: irm}
  group-dro: {method: group-dro}
  g2dm: {method: g2dm}
  erm with cdtrans: {method: erm, model: cdtrans, domain: [source, target], baseline: null}
  cdtrans: {method: cdtrans, model: cdtrans, baseline: erm with cdtrans}
tables:
  - {metrics: [auc]}
