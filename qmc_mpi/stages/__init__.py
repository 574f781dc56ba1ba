"""The stages of a run, each a pure step for one shard and a short loop, and the jobs that chain them."""
