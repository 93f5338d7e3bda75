# DAFormer with FIA, adapted from the simulated cohort's en-face images to its SLO images. It downloads nothing.
data: simulated:patients=1500  # enough for 20 test patients of each race
source: en-face
target: slo
model: daformer
method: daformer
fia: race
attributes: race,gender
image_size: 64
max_steps: 300
