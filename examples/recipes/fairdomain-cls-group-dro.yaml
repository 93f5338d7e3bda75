# FairDomain, table 4, "GroupDro". FairDomain publishes no settings for it, so these are GroupDRO's own for Waterbirds.
# For another attribute, add --attributes race --environments 'race*label' --per-device-train-batch-size 132.
# Not matched: FairDomain names neither its groups nor its epochs. The groups here are attribute by label, as in
# GroupDRO's paper, and the epochs are those of FairDomain's IRM code.
data: harvardairobotics/FairDomain
source: en-face
target: slo
attributes: gender
image_size: 224
pad: false
model: classifier
fia_full_attention: true
group_terms: false
backbone: microsoft/resnet-50
augment: false
method: group-dro
environments: gender*label
group_step_size: 0.01
optim: sgd
optim_args: momentum=0.9
learning_rate: 0.001
head_lr_factor: 1
weight_decay: 0.0001
lr_scheduler_type: constant
warmup_steps: 0
max_grad_norm: 0
per_device_train_batch_size: 128
num_train_epochs: 10
