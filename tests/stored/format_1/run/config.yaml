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
  heads:
  determinants: 1
  jastrow: false
  cusp: false
sampler:
  name: metropolis
  walkers: 11
  moves: 2
  exchanges: 0
  burn_in: 2
  initial_width: 0.3
  max_age: 200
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
  momentum:
train:
  steps: 5
  runaway: 0.2
  spin_penalty:
evaluate:
  steps: 3
  walkers:
  observables: []
  density_spacing: 0.2
  density_margin: 8.0
  checkpoint:
dmc:
  time_step:
  - 0.01
  steps: 10000
  walkers:
  equilibration:
scan:
  frames: []
  bond: []
  lengths: []
  start:
  stop:
  points:
  unit:
  steps:
  passes:
  - forward
  tolerance: 0.001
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
  compilation_cache: auto
  checkpoint_every: 10m
  keep_last: 3
  keep_every:
  keep_steps: []
  start_from:
  walltime:
  watchdog: 5m
  debug: false
