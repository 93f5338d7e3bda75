# What the grids on public sets share. Each part names its data, its source and its target.
extends: small.yaml
seeds: [0, 1, 2]
attributes: [age, sex]
budget:
  max_steps: 300
  per_device_train_batch_size: 9  # a multiple of the three environments
  image_size: 128
settings:
  model: fpn
  backbone: microsoft/resnet-18
  source: $source
  target: $target
  save_strategy: "no"  # a cell is too short to be worth resuming
evaluate:
  domains: $target
  resamples: 100  # the tables use none of a single audit's intervals
tables:
  - {metrics: [dice], columns: [overall, worst, groups, adapted, cpu_minutes]}
figures: []
presets:
  small:  # the simulated cohort stands in for every set
    notes: A smoke run of a few steps, which reads no --data. Its scores mean nothing.
    attributes: [age]
    defaults: {source: en-face, target: slo, vit: null}
    budget: {max_steps: 4, per_device_train_batch_size: 3, image_size: 32}
    settings: {data: "simulated:patients=120,size=32", mask_values: null, bins: age=60}
    adapt: {max_steps: 2}
