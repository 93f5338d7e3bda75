# The paper gives each method a budget of its own. Here all have about the 50 epochs of CDTrans, the longest, and a
# batch that divides among the 3 to 6 environments of G2DM and GroupDRO. Each recipe says what else is not matched.
extends: common/small
title: FairDomain, table 4
inputs:
  data: the Harvard-FairDomain release
attributes: [gender, race, ethnicity]
seeds: [0, 1, 2]
budget:
  max_steps: 6500
  per_device_train_batch_size: 60
  image_size: 224
settings:
  data: $data
rows:
  Baseline: {recipe: fairdomain-cls-baseline, domain: [source, target]}
  DA CGDM: {recipe: fairdomain-cls-cgdm}
  DA CDTrans: {recipe: fairdomain-cls-cdtrans}
  DA CDTrans-FIA: {recipe: fairdomain-cls-cdtrans-fia, fia: $attribute, baseline: [Baseline, DA CDTrans]}
  DG GroupDRO: {recipe: fairdomain-cls-group-dro, environments: $attribute*label}
  DG IRM: {recipe: fairdomain-cls-irm}
  DG G2DM: {recipe: fairdomain-cls-g2dm}
  DG IRM-FIA: {recipe: fairdomain-cls-irm-fia, fia: $attribute, baseline: [Baseline, DG IRM]}
tables:
  - {metrics: [auc], columns: [equity_scaled, overall, groups]}
presets:
  small:
    budget:
      max_steps: 4
      image_size: 32
