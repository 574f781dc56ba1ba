import os

# The tests in this process are of the mathematics; those in processes.py choose their own devices.
os.environ["JAX_PLATFORMS"] = "cpu"

import jax
from hypothesis import settings

jax.config.update("jax_enable_x64", True)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")
