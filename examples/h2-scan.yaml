# H2's curve, for 'qmc-mpi scan'. The first point trains for train.steps, and each later one starts from the last.
molecule: {atoms: "H 0 0 0; H 0 0 1.0", unit: bohr}
scan: {lengths: [1.0, 1.2, 1.4, 1.6, 2.0, 2.4, 3.0, 4.0, 5.0, 6.0], unit: bohr}
ansatz: {name: ferminet, layers: 3, width: 64, pair_width: 16, determinants: 4}
sampler: {walkers: 256, moves: 10, burn_in: 20}
pretrain: {steps: 200}
train: {steps: 500}
evaluate: {steps: 200}
