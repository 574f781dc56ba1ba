"""The commands that began the runs in stored/methods."""

import optax

COMMON = [
    "ansatz={layers: 1, width: 2, determinants: 1}",
    "sampler={walkers: 6, moves: 2, burn_in: 2}",
    "pretrain.steps=0",
    "evaluate.steps=2",
    "run.precision=float64",
]
CASES = {
    **{name: ["He", f"optimizer.name={name}"] for name in ("kfac", "spring", "minsr", "adam", "lamb")},
    "optax": ["He"],
    "pseudopotential": ["LiH", "molecule.ecp={Li: ccecp}", "sampler.name=mala"],
}
STORED_STEPS, ALL_STEPS = 2, 4


def carry_out(main, name, directory, steps):
    words = ["run", *CASES[name], *COMMON, f"train.steps={steps}", "-o", str(directory)]
    return main(words, optimizer=optax.sgd(0.01, momentum=0.9) if name == "optax" else None)
