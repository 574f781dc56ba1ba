# examples/lih.yaml with a step that does only what other codes' steps do, so that their times compare.
molecule: {preset: LiH}
ansatz: {name: ferminet, layers: 3, width: 64, pair_width: 16, determinants: 4, cusp: false}
sampler: {walkers: 256, moves: 10, jumps: 0, exchanges: 0}
optimizer: {clip_floor: null, input_period: 1}
pretrain: {steps: 200}
train: {steps: 1000, spin_penalty: null, average_steps: 1}
evaluate: {steps: 500}
