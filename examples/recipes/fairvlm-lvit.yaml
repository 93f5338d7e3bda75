# FairVLM's tables 9-16, "LViT+FairVLM".
# SRCP, DAFN and FCL are at their defaults, which are the paper's. The schedule is that of its released code.
# For the plain model, add --method erm. For a baseline, also add --objective and --objective-attributes.
# Not matched: FairSeg's release has no prompts and no validation split. The template fills in for rows without text,
# and a tenth of the training patients choose the checkpoint. Rules reword the prompts, where the paper has GPT-4o.
data: harvardairobotics/FairSeg
validation_share: 0.1
prompt_template: >-
  This {race} {gender} patient presents for an eye examination.
  Please segment the optic cup and the rim in this image.
attributes: gender,ethnicity,race,language
model: lvit
fia_full_attention: true
group_terms: false
text_encoder: google-bert/bert-base-uncased
method: fairvlm
image_size: 512
pad: false
per_device_train_batch_size: 8
num_train_epochs: 100
learning_rate: 0.0001
head_lr_factor: 1
weight_decay: 0.00001
load_best_model_at_end: true
