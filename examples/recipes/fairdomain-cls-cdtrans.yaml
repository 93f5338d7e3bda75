# FairDomain, table 4, "CDTrans", with CDTrans's own settings.
# For another attribute, add --attributes race or --attributes ethnicity.
# Not matched: CDTrans gives each stage a schedule of its own, smooths labels by 0.1 in the first, doubles the biases'
# rate and crops at random. FairDomain adapts on the test images, picks the epoch by their labels and takes the AUC of
# 0/1 predictions. Here the target is the SLO training split, the last checkpoint is kept and probabilities are scored.
data: harvardairobotics/FairDomain
source: en-face
target: slo
attributes: gender
image_size: 224
pad: false
model: cdtrans
fia_full_attention: true
group_terms: false
backbone: facebook/deit-base-patch16-224
method: cdtrans
source_only: 0.2
rounds: 4
optim: sgd
optim_args: momentum=0.9
learning_rate: 0.008
head_lr_factor: 1
weight_decay: 0.0001
lr_scheduler_type: cosine_with_min_lr
lr_scheduler_kwargs: {min_lr_rate: 0.002}
warmup_steps: 0.2
max_grad_norm: 1
per_device_train_batch_size: 64
num_train_epochs: 50
