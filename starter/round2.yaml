# The starter's second round: new scenes with fainter paint, and harsher pictures, as the learning rate decays.
data: {cache: false}
geometry: {size: 640x192, crop_top: 0}
augment: {scale: 0.2, rotation: 1.7, shear: 0.2, contrast: 0.25, gamma: 0.45, hue: 4, blur: 0.15, shadow: 0.25}
loss: [{name: "starter.lane_loss:lanes_and_types"}]
optimizer: {name: muon, lr: 0.009, floor: 0.2, warmup: 0.005}
train: {steps: 9000, batch_size: 8, batch_per_device: 4, devices: "cpu:1", save_every: 1000}
