# The starter's first round: windows on the road, which cost half as much as whole frames.
model: {name: lanelite, encoder: deep, pretrained: false}
data: {cache: false}
geometry: {size: 640x192, crop_top: 0}
augment: {scale: 0.2, rotation: 1.7, shear: 0.2, contrast: 0.12, gamma: 0.35, hue: 4, blur: 0, shadow: 0.1}
loss: [{name: "starter.lane_loss:lanes_and_types"}]
optimizer: {name: muon, lr: 0.015, schedule: constant, warmup: 0.005}
train: {steps: 9000, batch_size: 8, batch_per_device: 4, devices: "cpu:1", save_every: 1000}
