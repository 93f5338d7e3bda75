# FairDomain's tables 1-3, DA, "DAFormer-FIA", with the settings of the paper's appendix and the official config.
# Not matched: FIA is the paper's block and is trained in every pass; the official code never trains its own.
# Its street-scene leftovers, a 19-class head and ignored rows at the top and bottom, are left out.
data: harvardairobotics/FairDomain
source: en-face
target: slo
fia: gender  # --fia race or ethnicity gives tables 2 and 3; the audit follows it
model: daformer
fia_full_attention: true
group_terms: false
backbone: nvidia/mit-b5
method: daformer
hold_statistics: false
roughen: false
soft_dice_weight: 0
restyle: 0
target_colours: 0
match_proportions: 0
teacher_statistics: batch
image_size: 512
pad: false
image_mean: 0.6504  # 165.8527 of 255
image_std: 0.1067  # 27.2024 of 255
augment: false
flip: true
source_only: 0
unmixed_share: 0
joint_pass: false
restyle_source: false
teacher_momentum: 0.999
confidence_threshold: 0.968
rare_class_sampling: false  # the official code switches it off
feature_distance_weight: 0.005
per_device_train_batch_size: 2
max_steps: 40000
learning_rate: 0.00006
head_lr_factor: 10
weight_decay: 0.01
lr_scheduler_type: linear
warmup_steps: 1500
max_grad_norm: 0
