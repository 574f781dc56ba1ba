# The resolved settings of the qmc-mpi scan in this directory.
molecule:
  atoms: Na 0.0 0.0 0.0; H 0.0 0.0 3.590479636788963
  unit: bohr
  charge: 0
  multiplicity: 1
  ecp:
    Na: lanl2dz
  ecp_tables:
    Na:
      source: lanl2dz
      table: Na nelec 10; Na ul; 1 175.550259 -10.0; 2 0.7799867 -0.7299393; 2 2.3365719 -6.0637782; 2 7.906027 -17.2283007; 2 35.0516791 -47.4902024; Na s; 0 243.3605846 3.0; 1 41.5764759 36.2847626; 2 0.9764209 6.0123861; 2 3.6797165 23.8401151; 2 13.2649167 72.930488; Na p; 0 1257.2650682 5.0; 1 189.624881 117.4495683; 2 0.9461106 7.1241813; 2 3.6813579 31.3701656; 2 13.7449955 109.3247297; 2 54.5247759 423.3986704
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
  walkers: 1
  moves: 2
  exchanges: 0
  burn_in: 0
  initial_width: 0.3
  max_age: 200
pretrain:
  steps: 0
  method: uhf
  basis: auto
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
  steps: 3
  runaway: 0.2
  spin_penalty:
evaluate:
  steps: 4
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
  bond:
  - 1
  - 2
  lengths:
  - 3.590479636788963
  - 3.7794522492515403
  start:
  stop:
  points:
  unit: bohr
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
  precision: float32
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
