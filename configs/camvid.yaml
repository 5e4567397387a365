# CamVid: both kinds of lane marking against all else, with Void ignored. Not tuned on the real data.
#   lanseg train --config camvid --data data/CamVid
data:
  colors: camvid
train:
  epochs: 150
  batch_size: 8
