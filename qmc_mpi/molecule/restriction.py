"""When one restricted determinant is a sound start. It is apart from Hartree-Fock, which imports JAX."""

# Hartree, from UHF up to RHF or ROHF. Radicals, triplet O2 and singlet CH2 stay under 0.025, and open-shell
# singlets lie above 0.05.
MOST_RESTRICTION_COST = 0.035
