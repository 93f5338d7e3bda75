# FairDomain's tables 1-3, DA, "CBST". The paper gives no settings, so these are those of CBST's PyTorch release.
# Not matched: DAFormer's head stands in for DeepLab-v2, every step has as many source images as target images, and
# the zoom is milder than 0.5 to 1.5. 8,000 source-only steps stand in for the source-trained checkpoint.
data: harvardairobotics/FairDomain
source: en-face
target: slo
attributes: gender  # --attributes race or ethnicity gives tables 2 and 3
model: daformer
fia_full_attention: true
group_terms: false
backbone: microsoft/resnet-101
method: cbst
hold_statistics: false
roughen: false
soft_dice_weight: 0
restyle: 0
target_colours: 0
teacher_statistics: batch
image_size: 512
pad: false
source_only: 0.2
rounds: 4
portion: 0.2
portion_step: 0.05
max_portion: 0.5
per_device_train_batch_size: 2
max_steps: 40000  # a round is 8,000 steps: two passes over 8,000 target images
optim: sgd
optim_args: momentum=0.9
learning_rate: 0.00005
head_lr_factor: 10
weight_decay: 0.0005
lr_scheduler_type: constant
warmup_steps: 0
max_grad_norm: 0
