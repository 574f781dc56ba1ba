# Fourteen electrons in a cube, at a Wigner-Seitz radius of 1 bohr.
recipe: quick
electron_gas:
  rs: 1
  n_up: 7
  n_down: 7
evaluate:
  observables: [structure_factor, pair_correlation]
