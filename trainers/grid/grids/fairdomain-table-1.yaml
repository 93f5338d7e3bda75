# The paper gives each method a budget of its own. Here all have DAFormer's steps and image size, and the smallest
# batch that holds both DAFormer's pairs and AADG's three environments. Each recipe says what else is not matched.
extends: common/small
title: FairDomain, table 1
inputs:
  data: the Harvard-FairDomain release
attributes: [gender]
seeds: [0, 1, 2]
budget:
  max_steps: 40000
  per_device_train_batch_size: 6
  image_size: 512
settings:
  data: $data
rows:
  Baseline: {recipe: fairdomain-seg-transunet, domain: [source, target]}
  DA PixMatch: {recipe: fairdomain-seg-pixmatch}
  DA CBST: {recipe: fairdomain-seg-cbst}
  DA DAFormer: {recipe: fairdomain-seg-daformer}
  DA DAFormer-FIA: {recipe: fairdomain-seg-daformer-fia, fia: $attribute, baseline: [Baseline, DA DAFormer]}
  DG GIN+IPA: {recipe: fairdomain-seg-gin-ipa}
  DG AADG: {recipe: fairdomain-seg-aadg}
  DG DAFormer: {recipe: fairdomain-seg-daformer-dg}
  DG DAFormer-FIA: {recipe: fairdomain-seg-daformer-dg-fia, fia: $attribute, baseline: [Baseline, DG DAFormer]}
tables:
  - {metrics: [dice, iou], columns: [equity_scaled, overall, groups]}
presets:
  small:
    budget:
      per_device_train_batch_size: 3
