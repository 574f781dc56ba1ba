# H2's curve, for 'qmc-mpi scan'. The first point trains for train.steps, and each later one for scan.steps.
molecule: {atoms: "H 0 0 0; H 0 0 1.0", unit: bohr}
scan: {lengths: [1.0, 1.2, 1.4, 1.6, 2.0, 2.4, 3.0, 4.0, 5.0, 6.0], unit: bohr, steps: 100}
ansatz: {name: ferminet, layers: 3, width: 64, pair_width: 16, determinants: 4}
sampler: {walkers: 256, moves: 10, burn_in: 20}
# KFAC overshoots on a stretched bond's rare ionic arrangements, and a narrow clip hides their energies.
optimizer: {name: spring, clip: 25}
pretrain: {steps: 200}
train: {steps: 250}
evaluate: {steps: 200}
