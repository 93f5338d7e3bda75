# FairDomain's tables 1-3, DG, "GIN+IPA". The paper gives no settings, so these are the method's own.
# Not matched: DAFormer on ResNet-18 stands in for the EfficientNet-B2 U-Net, and AdamW for Adam. The method's 2,000
# epochs were for far smaller sets, so the length is that of the DAFormer rows.
data: harvardairobotics/FairDomain
source: en-face
target: slo
attributes: gender  # --attributes race or ethnicity gives tables 2 and 3
model: daformer
fia_full_attention: true
group_terms: false
backbone: microsoft/resnet-18
method: gin-ipa
hold_statistics: false
roughen: false
image_size: 192
pad: false
dice_weight: 0.5
consistency_weight: 10
views: 3
per_device_train_batch_size: 20
max_steps: 40000
learning_rate: 0.0003
head_lr_factor: 1
adam_beta1: 0.5
weight_decay: 0.00003
lr_scheduler_type: linear
warmup_steps: 0
max_grad_norm: 0
