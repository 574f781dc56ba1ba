# LiH, in a few minutes on a laptop. The exact energy is -8.070548 Ha.
molecule: {preset: LiH}
ansatz: {name: ferminet, layers: 3, width: 64, pair_width: 16, determinants: 4}
sampler: {walkers: 256, moves: 10}
pretrain: {steps: 200}
train: {steps: 1000}
evaluate: {steps: 500}
