# Water's eight valence electrons, with the ccECP pseudopotentials. A first look, in a few minutes on a laptop.
molecule: {file: water.xyz, charge: 0, multiplicity: 1, ecp: ccecp}
ansatz: {name: ferminet, layers: 3, width: 64, pair_width: 16, determinants: 4}
sampler: {walkers: 256, moves: 10}
pretrain: {steps: 200}
train: {steps: 1000}
evaluate: {steps: 500, observables: [dipole]}
