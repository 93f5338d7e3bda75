# FairDomain's tables 1-3, "Baseline", as FairSeg's code builds it by default: ViT-B/16 with no CNN and no skips.
# Not matched: images are resized whole, with no centre crop, and standardised as the backbone expects; the
# augmentation is a flip and a small zoom, turn and shift, with no quarter-turns.
data: harvardairobotics/FairDomain
source: en-face
target: slo
attributes: gender  # --attributes race or ethnicity gives tables 2 and 3
model: transunet
fia_full_attention: true
group_terms: false
backbone: google/vit-base-patch16-224-in21k
method: erm
image_size: 224
pad: false
dice_weight: 0.5
per_device_train_batch_size: 24
num_train_epochs: 300
optim: sgd
optim_args: momentum=0.9
learning_rate: 0.01
head_lr_factor: 1
weight_decay: 0.0001
lr_scheduler_type: polynomial
lr_scheduler_kwargs: {power: 0.9, lr_end: 0.0}
warmup_steps: 0
max_grad_norm: 0
