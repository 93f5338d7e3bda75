# FairDomain's tables 1-3, DA, "PixMatch". The paper gives no settings, so these are PixMatch's own.
# Not matched: DAFormer's head stands in for DeepLab-v2 and its auxiliary head, and the last weights are tested, not
# their moving average. 10,000 source-only steps stand in for the source-trained checkpoint that the 40,000 start from.
data: harvardairobotics/FairDomain
source: en-face
target: slo
attributes: gender  # --attributes race or ethnicity gives tables 2 and 3
model: daformer
fia_full_attention: true
group_terms: false
backbone: microsoft/resnet-101
method: pixmatch
hold_statistics: false
roughen: false
soft_dice_weight: 0
restyle: 0
target_colours: 0
teacher_statistics: batch
min_crop_area: 0.2
image_size: 512
pad: false
augment: false
flip: true
source_only: 0.2
consistency_weight: 0.1
confidence_threshold: 0
per_device_train_batch_size: 1
max_steps: 50000
optim: sgd
optim_args: momentum=0.9
learning_rate: 0.0001
head_lr_factor: 10
weight_decay: 0.0005
lr_scheduler_type: polynomial
lr_scheduler_kwargs: {power: 0.9, lr_end: 0.0}
warmup_steps: 0
max_grad_norm: 0
