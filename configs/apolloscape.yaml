# lanseg's own settings for ApolloScape's 18 official classes. See docs/baidu.md.
model:
  name: deeplabv3p
  encoder: resnet50

data:
  format: apollo
  classes: apolloscape
  repeat_threshold: 0.1  # every class counts the same in the score, however rare

geometry:
  crop_top: auto  # frames come 1710 and 2710 rows high

# The small size learns quickly, and the large one sharpens thin, distant markings.
stages:
  - size: 1024x352
  - size: 1696x576
    share: 2

loss:
  - name: cross_entropy
  - name: dice
  - name: lovasz
    weight: 0.5
    start: 0.5

optimizer:
  name: adamw
  lr: 0.0005
  reference_batch: 8
  schedule: cosine
  # AdamW's usual values, in place of those that deeplabv3p has for Muon.
  warmup: 0.03
  momentum: 0.9
  beta2: 0.999
  encoder_lr_scale: 1
  head_lr_scale: 1
  hold: 0

train:
  epochs: 30
  save_every: 2000
