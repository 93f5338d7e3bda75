# The shifts in public sets that our defaults are chosen on. Each part lists its rows in the order of their interest.
extends: common/real
inputs:
  data: the folder that holds ham10000_lesions, refuge_cup_disc, drishti_cup_disc, jsrt_lungs, shenzhen_montgomery_lungs and fitzpatrick17k_skin
parts:
  skin:
    title: Skin lesions, from vidir_molemax to vidir_modern
    defaults: {source: vidir_molemax, target: vidir_modern}
    settings: {data: $data/ham10000_lesions/metadata.csv, bins: age=60}
    rows:
      erm: &erm {method: erm, domain: [source, target], evaluate: {domains: null}}
      robust: &robust {method: robust}
      daformer: &daformer {method: daformer}
      adapt 40: &forty {adapts: erm, labels: 40}
      adapt 10: &ten {adapts: erm, labels: 10}
      adapt 20: {adapts: erm, labels: 20}
      adapt 80: {adapts: erm, labels: 80}
      erm with padding: {pad: true}
      erm with daformer: {model: daformer, bf16: false, domain: [source, target], evaluate: {domains: null}}
      fia: {fia: age}
      dafn: {dafn: age}
      fcl: {objective: fcl, objective_attributes: age}
      group-dro on age: {objective: group-dro, objective_attributes: age}
      adversarial: {objective: adversarial, objective_attributes: age}
      febs: {objective: febs, objective_attributes: age}
      pixmatch: {method: pixmatch}
      cbst: {method: cbst}
      daformer-dg: {method: daformer-dg}
      gin-ipa: {method: gin-ipa}
      aadg: {method: aadg}
      irm: {method: irm}
      group-dro: {method: group-dro}
      g2dm: {method: g2dm}
      # FairVLM needs a model that reads text, and LViT has an encoder of its own.
      erm with lvit: {model: lvit, backbone: null, prompt_template: &prompt "Please segment the lesion in this image.", baseline: null}
      fairvlm with lvit: {method: fairvlm, model: lvit, backbone: null, prompt_template: *prompt, attributes: age, baseline: erm with lvit}
  drishti-to-refuge:
    title: Optic rim and cup, from drishti to refuge_canon
    attributes: []  # neither set has demographics
    defaults: {source: drishti, target: refuge_canon}
    settings: &fundus {data: $data/refuge_cup_disc/with_drishti.csv, mask_values: "0=background,1=rim,2=cup"}
    rows:
      erm: *erm
      robust: *robust
      daformer: *daformer
      adapt 10: *ten
      pixmatch: {method: pixmatch}
      cbst: {method: cbst}
      daformer-dg: {method: daformer-dg}
      gin-ipa: {method: gin-ipa}
      aadg: {method: aadg}
      irm: {method: irm}
      group-dro: {method: group-dro}
      g2dm: {method: g2dm}
  refuge-to-drishti:
    title: Optic rim and cup, from refuge_canon to drishti
    attributes: []
    defaults: {source: refuge_canon, target: drishti}
    settings: *fundus
    rows: {erm: *erm, robust: *robust, daformer: *daformer, adapt 10: *ten}
  lungs:
    title: Lungs, from shenzhen to montgomery and jsrt
    defaults: {source: shenzhen, target: [montgomery, jsrt]}
    settings: {data: $data/jsrt_lungs/three_sites.csv, bins: age=40}
    rows: {erm: *erm, robust: *robust, daformer: *daformer, adapt 10: *ten}
  slides:
    title: Skin lesions, from vienna_dias to rosendahl
    defaults: {source: vienna_dias, target: rosendahl}
    settings: {data: $data/ham10000_lesions/metadata.csv, bins: age=60}
    rows: {erm: *erm, robust: *robust, daformer: *daformer}
  degraded:
    title: Optic rim and cup, from drishti to an artificially degraded copy
    attributes: []
    defaults: {source: drishti, target: degraded}
    settings: {<<: *fundus, data: $data/drishti_cup_disc/two_domains.csv}
    rows:
      erm: *erm
      robust: *robust
      daformer: *daformer
      erm with daformer: {model: daformer, baseline: null}
      robust with daformer: {method: robust, model: daformer, baseline: erm with daformer}
      daformer with daformer: {method: daformer, model: daformer, baseline: erm with daformer}
      pixmatch: {method: pixmatch}
      cbst: {method: cbst}
      daformer-dg: {method: daformer-dg}
      gin-ipa: {method: gin-ipa}
      aadg: {method: aadg}
      irm: {method: irm}
      group-dro: {method: group-dro}
      g2dm: {method: g2dm}
  malignancy:
    title: Malignant skin lesions, from vidir_modern to rosendahl
    defaults: {source: vidir_modern, target: rosendahl}
    budget: &classifiers {per_device_train_batch_size: 18}
    settings: {data: $data/ham10000_lesions/metadata.csv, bins: age=60, model: classifier}
    tables: &auc
      - {metrics: [auc], columns: [overall, worst, groups, adapted, cpu_minutes]}
    rows:  # DAFormer is for segmenters
      erm: *erm
      robust: *robust
      adapt 40: *forty
      fia: {fia: age}
      dafn: {dafn: age}
      fcl: {objective: fcl, objective_attributes: age}
      group-dro on age: {objective: group-dro, objective_attributes: age}
      adversarial: {objective: adversarial, objective_attributes: age}
      cgdm: {method: cgdm}
      irm: {method: irm}
      group-dro: {method: group-dro}
      g2dm: {method: g2dm}
      # CDTrans needs a vision transformer.
      erm with cdtrans: {model: cdtrans, backbone: $vit, baseline: null}
      cdtrans: {method: cdtrans, model: cdtrans, backbone: $vit, baseline: erm with cdtrans}
  tuberculosis:
    title: Tuberculosis, from shenzhen to montgomery
    defaults: {source: shenzhen, target: montgomery}
    budget: *classifiers
    settings: {data: $data/shenzhen_montgomery_lungs/metadata.csv, bins: age=40, model: classifier}
    tables: *auc
    rows: {erm: *erm, robust: *robust, adapt 40: *forty}
  atlases:
    title: Malignant lesions in photographs, from dermaamin to atlas_dermatologico
    attributes: [skin_tone]
    defaults: {source: dermaamin, target: atlas_dermatologico}
    budget: *classifiers
    settings: {data: $data/fitzpatrick17k_skin/metadata.csv, model: classifier}
    tables: *auc
    rows: {erm: *erm, robust: *robust}
defaults:
  vit: google/vit-base-patch32-224-in21k
