# FairDomain's tables 1-3, DG, "AADG". The paper gives no settings, so these are AADG's own.
# Not matched: DAFormer on ResNet-18 stands in for DeepLabV3+ on MobileNetV2, and the warm-up runs at the later rate,
# not ten times it. AADG needs several source domains and the paper does not say which it used: these are three looks
# of the en-face images. The last checkpoint is tested, not the best on the test domain.
data: harvardairobotics/FairDomain
source: en-face
target: slo
attributes: gender  # --attributes race or ethnicity gives tables 2 and 3
model: daformer
fia_full_attention: true
group_terms: false
backbone: microsoft/resnet-18
method: aadg
hold_statistics: false
roughen: false
soft_dice_weight: 0
environments: appearance
image_size: 256
pad: false
source_only: 0.2
rounds: 120
policies: 6
copy_per_policy: true
ppo_updates: 5
controller_learning_rate: 0.00035
domain_momentum: 0.999
per_device_train_batch_size: 24  # 8 of each environment, and 144 with their copies
num_train_epochs: 150
learning_rate: 0.0001
head_lr_factor: 1
weight_decay: 0
lr_scheduler_type: constant
warmup_steps: 0
max_grad_norm: 0
