# FairDomain, table 4, "CGDM". FairDomain publishes no settings for it, so these are CGDM's own for VisDA.
# For another attribute, add --attributes race or --attributes ethnicity.
# Not matched: CGDM gives momentum to the heads alone, and here the encoder has it too. It crops the centre of 256 px.
data: harvardairobotics/FairDomain
source: en-face
target: slo
attributes: gender
image_size: 224
pad: false
model: classifier
fia_full_attention: true
group_terms: false
backbone: microsoft/resnet-101
augment: false
method: cgdm
source_only: 0
rounds: 20
entropy_weight: 0.01
pseudo_label_weight: 0.0003125  # CGDM's 0.01, which its code also divides by the batch size
gradient_weight: 0.01
encoder_steps: 4
optim: sgd
optim_args: momentum=0.9
learning_rate: 0.0003
head_lr_factor: 1
weight_decay: 0.0005
lr_scheduler_type: constant
warmup_steps: 0
max_grad_norm: 0
per_device_train_batch_size: 32
num_train_epochs: 20
