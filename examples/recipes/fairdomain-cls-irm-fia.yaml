# FairDomain, table 4, "IRM-FIA", with the settings of the paper's code. Its rate, decay, batch and epochs are not
# those of the "IRM" row. To measure FIA alone, run fairdomain-cls-irm.yaml with and without --fia.
# For another attribute, add --fia race --attributes race, or the same with ethnicity.
# Not matched: that code reports the epoch with the best AUC on the SLO test split, and this keeps the last.
# Its one logit is two here, and its two FIA layers are the paper's one.
data: harvardairobotics/FairDomain
source: en-face
target: slo
attributes: gender
image_size: 224
pad: false
fia: gender
model: classifier
fia_full_attention: true
group_terms: false
backbone: microsoft/swin-base-patch4-window7-224
image_mean: 0
image_std: 0.00392157  # 1/255: pixels stay on their 0-255 scale
augment: false
flip: false
head_lr_factor: 1
adam_beta1: 0
adam_beta2: 0.1
lr_scheduler_type: constant
warmup_steps: 0
max_grad_norm: 0
method: irm
environments: single
penalty_weight: 1
learning_rate: 0.00001
weight_decay: 0
per_device_train_batch_size: 64
num_train_epochs: 25
