# Every segmentation method at its default settings, from en-face to SLO. Nothing was tuned on this grid.
extends: common/small
title: Segmentation
inputs:
  data: the cohort
defaults:
  data: simulated:patients=700,size=64  # 140 test patients: 22 are black, and a group needs 20 to be tested
attributes: [race]
seeds: [0, 1, 2]
budget:
  max_steps: 150
  per_device_train_batch_size: 6  # a multiple of the three environments
  image_size: 64
settings:
  data: $data
  model: daformer
rows:
  erm: {method: erm, domain: [source, target]}
  robust: {method: robust}
  daformer: {method: daformer}
  pixmatch: {method: pixmatch}
  cbst: {method: cbst}
  daformer-dg: {method: daformer-dg}
  gin-ipa: {method: gin-ipa}
  aadg: {method: aadg}
  irm: {method: irm}
  group-dro: {method: group-dro}
  g2dm: {method: g2dm}
  # The notes' short form takes a CPU half as long to read.
  erm with lvit: {method: erm, model: lvit, columns: text=summary, domain: [source, target], baseline: null}
  fairvlm with lvit: {method: fairvlm, model: lvit, columns: text=summary, domain: [source, target], baseline: erm with lvit}
tables:
  - {metrics: [dice]}
