"""Statistics: of one step's walkers inside jit, and of a series of steps on the host."""
