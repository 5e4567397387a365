# The starter's first round, from random weights. docs/starter.md has the commands.
model:
  name: lanelite
  pretrained: false
data:
  classes: [background, lane]
geometry:
  size: 384x160
  crop_top: 0
augment:
  scale: 0.2
  blur: 0
  shadow: 0.15
train:
  steps: 1500
  batch_size: 4
  devices: "cpu:1"
