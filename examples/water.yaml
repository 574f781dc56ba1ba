# A geometry from an XYZ file, in angstrom. These few minutes on a laptop are a first look, far from converged.
molecule: {file: water.xyz, charge: 0, multiplicity: 1}
ansatz: {name: ferminet, layers: 3, width: 64, pair_width: 16, determinants: 4}
sampler: {walkers: 256, moves: 10}
pretrain: {steps: 200}
train: {steps: 1000}
evaluate: {steps: 500}
