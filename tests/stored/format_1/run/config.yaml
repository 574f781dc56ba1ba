# The resolved settings of the qmc-mpi run in this directory.
molecule:
  atoms: He 0.0 0.0 0.0
  unit: bohr
  charge: 0
  multiplicity: 1
ansatz:
  name: ferminet
  layers: 1
  width: 4
  pair_width: 32
  determinants: 1
sampler:
  name: metropolis
  walkers: 11
  moves: 2
  burn_in: 2
  initial_width: 0.3
pretrain:
  steps: 3
  method: uhf
  basis: sto-3g
  optimizer: adam
  learning_rate: 0.003
optimizer:
  name: kfac
  learning_rate: 0.05
  decay_steps: 10000.0
  clip: 5.0
  damping: 0.001
  norm_constraint: 0.001
  curvature_decay: 0.95
  inverse_period: 1
train:
  steps: 5
evaluate:
  steps: 3
  walkers:
  observables: []
run:
  backend: auto
  device: auto
  local_devices:
  share_gpus: false
  cuda_aware_mpi:
  coordinator:
  processes:
  process_id:
  connect_timeout: 5m
  seed: 0
  precision: float64
  matmul_precision: highest
  laplacian: forward
  chunk_size:
  checkpoint_every: 10m
  walltime:
  debug: false
