# The method of the Baidu competition's 4th place: 9 classes in a bird's-eye view. See docs/baidu.md.
# Its other networks: --model unet, deeplab_v3p, multires_unet, dense_unet or pannet.
model:
  name: deeplabv3p_ours

data:
  format: apollo
  classes: baidu9

geometry:
  size: 1024x1024
  frame: 3384x1710
  birds_eye:
    source: [[800, 730], [2583, 730], [0, 1709], [3383, 1709]]
    # (0, 0), (3999, 0), (1300, 3999) and (2700, 3999) of a 4000×4000 plane.
    target: [[0, 0], [0.99975, 0], [0.325, 0.99975], [0.675, 0.99975]]

loss:
  - name: cross_entropy

optimizer:
  name: adamw
  weight_decay: 0  # plain Adam
  lr: 0.0001
  schedule: constant
  warmup: 0

train:
  samples: 150000
  save_every: 1000
