# Format: folders, since images and masks pair by name, as train/images/train0.png and train/masks/train0.png
# Class names: from classes.txt
# Mask values: 0 = background; 1 = left; 2 = right
# Background: background, where a mask holds 0
# Ignored: where a mask holds 255
# Split: the data's own: 9 train, 5 val, 0 test
# Class kinds (data.kinds): line (traced as lanes): left, right
# Mirror pairs (data.flip_pairs): left <-> right
format_version: 3
model:
  name: lanelite
  encoder: shallow
  pretrained: false
  norm: batch
data:
  path: roads
  sets: {}
  format: null
  images: null
  labels: null
  colors: null
  values: null
  class_map: null
  line_width: null
  slots: null
  val_share: null
  other_folders: null
  empty_frames: null
  use_drafts: null
  first_is_background: null
  classes: null
  flip_pairs: null
  kinds: null
  bit_depth: null
  exclude: []
  skip_bad: false
  split_by: content
  keep_copies: false
  normalisation: auto
  repeat_threshold: 0.0
  cache: true
  pipeline: auto
  workers: null
geometry:
  size:
  - 64
  - 32
  crop_top: 0
  crop_bottom: 1
  frame:
  - 100
  - 50
  birds_eye: null
augment:
  flip: 0.5
  scale: 0.25
  shift: 0.08
  rotation: 3.0
  shear: 0.3
  brightness: 0.2
  contrast: 0.25
  gamma: 0.5
  hue: 8.0
  blur: 0.1
  shadow: 0.3
loss:
- name: cross_entropy
  weight: 1.0
  start: 0.0
  class_weights: null
  gamma: 2.0
  alpha: 0.3
  beta: 0.7
  keep: 0.1
- name: dice
  weight: 1.0
  start: 0.0
  class_weights: null
  gamma: 2.0
  alpha: 0.3
  beta: 0.7
  keep: 0.1
optimizer:
  name: muon
  lr: 0.03
  reference_batch: 8
  momentum: 0.9
  beta2: 0.999
  encoder_lr_scale: 1.0
  head_lr_scale: 1.0
  muon_rows: null
  weight_decay: 0.05
  clip_norm: 5.0
  ema: 0.999
  schedule: poly
  warmup: 0.03
  hold: 0.0
  floor: 0.0
  cycles: 1
train:
  steps: 80
  epochs: null
  samples: null
  minutes: null
  batch_size: 4
  batch_per_device: null
  devices: cpu
  compile: null
  precision: auto
  layout: auto
  cudnn_search: null
  cinn: null
  sync_norm: null
  best_by: auto
  seed: 0
  weights: null
  unlabelled: []
  overfit: null
  save_every: 40
  preview_every: null
  keep_checkpoints: 2
  stall_seconds: 600.0
  restarts: 0
  max_skipped_steps: 25
  patience: null
  tensorboard: false
stages: []
callbacks: []
