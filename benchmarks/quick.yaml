# The default step on a CPU. A workload gives the molecule.
recipe: quick
molecule: {preset: H2}
