# The starter's last round: whole frames, as inference sees them.
data: {cache: false}
geometry: {size: 640x352, crop_top: 0}
augment: {scale: 0.2, rotation: 1.7, shear: 0.2, contrast: 0.25, gamma: 0.45, hue: 4, blur: 0.15, shadow: 0.25}
loss: [{name: "starter.lane_loss:lanes_and_types"}]
optimizer: {name: muon, lr: 0.005, warmup: 0.03}
train: {steps: 2600, batch_size: 8, batch_per_device: 4, devices: "cpu:1", save_every: 650}
