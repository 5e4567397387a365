# CULane: one class for all lanes. data.slots=true gives its four positions. Not tuned on the real data.
#   lanseg train --config culane --data data/CULane
data:
  format: culane
geometry:
  frame: 1640x590
  crop_top: 240
  size: 1024x224
train:
  epochs: 12
  batch_size: 16
