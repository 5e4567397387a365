# comma10k: lane markings against all else. Not tuned on the real data.
#   lanseg train --config comma10k --data data/comma10k
data:
  colors: comma10k
  exclude: [imgsd]  # the camera that faces the driver
train:
  epochs: 40
  batch_size: 8
