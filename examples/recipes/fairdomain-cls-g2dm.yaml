# FairDomain, table 4, "G2DM". FairDomain publishes no settings for it, so these are G2DM's own for ResNet-18.
# For another attribute, add --attributes race or --attributes ethnicity.
# Not matched: G2DM needs several source domains, and FairDomain does not say how it made them from one. Here they are
# three appearances. The epochs, and each environment's 32 images of a batch, follow FairDomain's IRM code.
data: harvardairobotics/FairDomain
source: en-face
target: slo
attributes: gender
image_size: 224
pad: false
model: classifier
fia_full_attention: true
group_terms: false
backbone: microsoft/resnet-18
method: g2dm
environments: appearance
task_share: 0.8
aggregation: hypervolume
nadir_slack: 2.5
projection_size: 512
discriminator_lr_factor: 0.5
optim: sgd
optim_args: momentum=0.9
learning_rate: 0.01
head_lr_factor: 1
weight_decay: 0.0005
lr_scheduler_type: constant
warmup_steps: 0
max_grad_norm: 0
per_device_train_batch_size: 96
num_train_epochs: 10
