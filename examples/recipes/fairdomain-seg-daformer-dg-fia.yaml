# FairDomain's tables 1-3, DG, "DAFormer-FIA".
# The paper neither describes nor releases this run. These are its adaptation settings, with the rare-class
# sampling and photometric distortion of DAFormer's own extension to generalisation, and without SHADE.
data: harvardairobotics/FairDomain
source: en-face
target: slo
fia: gender  # --fia race or ethnicity gives tables 2 and 3; the audit follows it
model: daformer
fia_full_attention: true
group_terms: false
backbone: nvidia/mit-b5
method: daformer-dg
hold_statistics: false
roughen: false
soft_dice_weight: 0
restyle: 0
target_colours: 0
image_size: 512
pad: false
image_mean: 0.6504  # 165.8527 of 255
image_std: 0.1067  # 27.2024 of 255
augment: false
flip: true
rare_class_sampling: true
rare_class_temperature: 0.01
feature_distance_weight: 0.005
per_device_train_batch_size: 2
max_steps: 40000
learning_rate: 0.00006
head_lr_factor: 10
weight_decay: 0.01
lr_scheduler_type: linear
warmup_steps: 1500
max_grad_norm: 0
