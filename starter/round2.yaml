# The starter's second round, from the first one's weights. The rate is constant, so it can end at any step:
# the moving average of the weights does what a decay would.
model:
  name: lanelite
data:
  classes: [background, lane]
geometry:
  size: 384x160
  crop_top: 0
augment:
  scale: 0.2
  shift: 0.04
  contrast: 0.05
  gamma: 0.25
  blur: 0
  shadow: 0.15
optimizer:
  lr: 0.012
  schedule: constant
  warmup: 0
train:
  steps: 4000
  batch_size: 4
  devices: "cpu:1"
  save_every: 500
