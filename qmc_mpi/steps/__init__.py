"""The pure functions of one shard that a backend compiles."""
