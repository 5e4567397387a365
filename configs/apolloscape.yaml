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

# The small size learns quickly, and the large one sharpens thin, distant marks.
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

train:
  epochs: 30
  save_every: 2000
