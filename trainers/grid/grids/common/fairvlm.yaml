# What FairVLM's grids share. Grids with one --output-dir also share their equal cells.
extends: common/small
inputs:
  data: Harvard-FairSeg, or other masks with gender, ethnicity, race and language
attributes: [gender, ethnicity, race, language]
seeds: [0, 1, 2]
budget:  # the released code's 100 epochs of FairSeg's 8,000 images
  max_steps: 100000
  per_device_train_batch_size: 8
  image_size: 512
settings:
  data: $data
presets:
  small:
    defaults:
      data: simulated:patients=100,size=64
    budget:
      max_steps: 4
      per_device_train_batch_size: 2
    settings:
      source: slo  # FairSeg has this one modality
      columns: text=summary  # the shorter notes are quicker to reword
      text_encoder: null
      load_best_model_at_end: null
