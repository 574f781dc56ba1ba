# The default step on a CPU. A workload gives the atoms, in bohr.
recipe: quick
molecule: {atoms: H 0 0 0; H 0 0 1.4, unit: bohr}
