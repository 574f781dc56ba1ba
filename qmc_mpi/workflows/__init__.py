"""Each carries out one command on a directory. Importing this package loads no JAX."""
