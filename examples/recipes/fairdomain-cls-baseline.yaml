# FairDomain, table 4, "Baseline (Source)" and "Baseline (Target)": one run, which audits both domains.
# For another attribute, add --attributes race or --attributes ethnicity.
# Not matched: the paper gives no network or settings for these rows. These are those of its IRM code.
data: harvardairobotics/FairDomain
source: en-face
target: slo
attributes: gender
image_size: 224
pad: false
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
method: erm
learning_rate: 0.0001
weight_decay: 0.01
per_device_train_batch_size: 32
num_train_epochs: 10
