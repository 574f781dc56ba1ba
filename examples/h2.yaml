# H2 near equilibrium, in about a minute on a laptop. The exact energy is -1.174476 Ha.
molecule: {atoms: "H 0 0 0; H 0 0 1.4", unit: bohr}
ansatz: {name: ferminet, layers: 3, width: 64, pair_width: 16, determinants: 4}
sampler: {walkers: 256, moves: 10}
pretrain: {steps: 200}
train: {steps: 500}
evaluate: {steps: 500}
