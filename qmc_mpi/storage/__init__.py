"""The run directory and the files in it. Only the leader of a job reads or writes them."""
