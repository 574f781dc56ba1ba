"""Fixed-node diffusion Monte Carlo on a trained wavefunction."""
