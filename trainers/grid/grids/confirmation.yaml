# Shifts that no default is chosen on. Run it only with frozen defaults, and say beside its figures if one changes after.
extends: common/real
inputs:
  data: the folder that holds ham10000_lesions, jsrt_lungs, shenzhen_montgomery_lungs, fitzpatrick17k_skin and nih_chest_xray
parts:
  molemax-to-rosendahl:
    title: Skin lesions, from vidir_molemax to rosendahl
    defaults: {source: vidir_molemax, target: rosendahl}
    settings: &skin {data: $data/ham10000_lesions/metadata.csv, bins: age=60}
    rows: &segmenters {erm: {method: erm}, robust: {method: robust}, daformer: {method: daformer}}
  rosendahl-to-modern:
    title: Skin lesions, from rosendahl to vidir_modern
    defaults: {source: rosendahl, target: vidir_modern}
    settings: *skin
    rows: *segmenters
  jsrt-to-shenzhen:
    title: Lungs, from jsrt to shenzhen
    defaults: {source: jsrt, target: shenzhen}
    settings: {data: $data/jsrt_lungs/three_sites.csv, bins: age=40}
    rows: *segmenters
  malignancy-to-modern:
    title: Malignant skin lesions, from rosendahl to vidir_modern
    defaults: {source: rosendahl, target: vidir_modern}
    budget: &batch {per_device_train_batch_size: 18}
    settings: {<<: *skin, model: classifier}
    tables: &auc
      - {metrics: [auc], columns: [overall, worst, groups, cpu_minutes]}
    rows: &classifiers {erm: {method: erm}, robust: {method: robust}}
  light-to-dark:
    title: Malignant lesions in photographs, from light to dark skin
    attributes: []  # the target is one group
    defaults: {source: light, target: dark}
    budget: *batch
    settings: {data: $data/fitzpatrick17k_skin/by_skin_type.csv, model: classifier}
    tables: *auc
    rows: *classifiers
  pa-to-ap:
    title: Any finding in a chest radiograph, from pa to ap
    defaults: {source: pa, target: ap}
    budget: *batch
    settings: {data: $data/nih_chest_xray/any_finding.csv, bins: age=60, model: classifier}
    tables: *auc
    rows: *classifiers
