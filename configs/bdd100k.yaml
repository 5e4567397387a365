# BDD100K as papers use it: one lane class, trained 8 px wide and scored at 2 px. Not tuned on the real data.
#   lanseg train --config bdd100k --data data/bdd100k
data:
  format: bdd100k
  classes: [background, lane]  # null keeps the eight categories apart
  line_width: 8
geometry:
  crop_top: 0  # the cameras are mounted at many angles
  size: 1024x576
train:
  epochs: 20
  batch_size: 16
