"""Short runs that between them have every optimizer, sampler and network."""

# Seven walkers divide evenly among neither two shards nor three.
COMMON = [
    "Li",
    "sampler={walkers: 7, moves: 2, burn_in: 0}",
    "pretrain.steps=0",
    "train.steps=6",
    "evaluate.steps=0",
    "run.precision=float64",
]
_TINY = "ansatz={layers: 1, width: 4, determinants: 1}"
# The script's network, if any, and overrides.
CASES = {
    "kfac": ("custom", ["sampler.exchanges=1"]),
    "spring": ("function", ["run.chunk_size=2"]),
    "minsr": (None, [_TINY, "ansatz.name=lapnet", "optimizer.name=minsr", "sampler.name=single"]),
    "adam": (None, [_TINY, "ansatz.name=psiformer", "optimizer.name=adam", "sampler.name=sweep"]),
    "lamb": (None, [_TINY, "ansatz.cusp=true", "optimizer.name=lamb", "sampler={name: mala, exchanges: 2}"]),
    "optax": (
        None,
        [_TINY, "ansatz={name: anchored, pair_width: 2, virtuals: 2}", "optimizer.anneal_steps=3"],
    ),
}
