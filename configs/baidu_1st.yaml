# The method of the Baidu competition's winner: 8 classes, the sky cropped, three sizes in turn. See docs/baidu.md.
# The other members of its ensemble: --model unet_simple, and --model deeplabv3p --encoder xception_slim.
model:
  name: unet_base

data:
  format: apollo
  classes: baidu8
  exclude: [road03]  # overexposed
  repeat_threshold: 0.1  # the winner added augmented copies of frames with rare classes

geometry:
  frame: 3384x1710
  crop_top: 690

# Eight epochs each. A stage goes on from the weights of the one before.
stages:
  - size: 768x256
  - size: 1024x384
  - size: 1536x512

loss:
  - name: bce
  - name: dice
    start: 0.375  # after three epochs of each stage

optimizer:
  name: adamw
  weight_decay: 0  # plain Adam
  lr: 0.001
  schedule: cyclic
  floor: 0.1  # 0.0001
  cycles: 4
  warmup: 0
  # Adam's usual values, also with --model deeplabv3p, which has others by default.
  momentum: 0.9
  beta2: 0.999
  encoder_lr_scale: 1
  head_lr_scale: 1
  hold: 0

train:
  epochs: 24
  save_every: 2000
