# The ground state of water and its two lowest singlet excitations, at the geometry of the QUEST database.
molecule:
  atoms: O 0 0 -0.13209664; H 0 1.43152822 0.97969967; H 0 -1.43152822 0.97969967
  unit: bohr
  ecp: ccecp
states: {count: 3}
