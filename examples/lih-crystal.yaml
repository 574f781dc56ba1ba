# The primitive cell of rock-salt LiH, with a lattice constant of 4.061 angstrom.
recipe: quick
molecule:
  atoms: Li 0 0 0; H 2.0305 2.0305 2.0305
  unit: angstrom
crystal:
  lattice:
    - [0, 2.0305, 2.0305]
    - [2.0305, 0, 2.0305]
    - [2.0305, 2.0305, 0]
