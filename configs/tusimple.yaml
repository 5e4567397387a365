# TuSimple: one class for all lanes, drawn from the JSON labels. Not tuned on the real data.
#   lanseg train --config tusimple --data data/tusimple
data:
  format: tusimple
geometry:
  frame: 1280x720
  crop_top: 160  # the first row that the benchmark scores
  size: 800x352
train:
  epochs: 60
  batch_size: 8
