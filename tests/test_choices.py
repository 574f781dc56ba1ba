"""Settings that depend on the network or the optimizer."""

from pathlib import Path

import pytest
from processes import ROOT

from qmc_mpi.config.carrying_on import is_of_earlier_release
from qmc_mpi.config.choices import NETWORK_KEYS, OPTIMIZER_KEYS
from qmc_mpi.config.loading import load
from qmc_mpi.errors import InputError
from qmc_mpi.storage.run_directory import RunDirectory


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("ansatz.heads=4", "ansatz.heads applies to psiformer and lapnet, not to ferminet"),
        (
            "ansatz.name=psiformer ansatz.pair_width=32",
            "ansatz.pair_width applies to ferminet and anchored, not to psiformer",
        ),
        ("ansatz.name=lapnet ansatz.width=30", "ansatz.heads (4) must divide ansatz.width (30)"),
        (
            "ansatz.name=custom ansatz.layers=2",
            "ansatz.layers applies to ferminet, psiformer, lapnet and anchored,",
        ),
        ("ansatz.name=function ansatz.cusp=true", "ansatz.cusp applies to"),
        ("ansatz.name=function optimizer.name=kfac", "optimizer.name=kfac needs dense layers"),
        ("ansatz.name=function pretrain.steps=5", "pretrain.steps above 0 needs orbitals"),
        ("ansatz.name=function run.laplacian=forward", "run.laplacian=forward needs"),
        ("ansatz.name=psiformr ansatz.heads=2", "ansatz.name cannot be 'psiformr'"),
        ("optimizer.momentum=0.9", "optimizer.momentum applies to spring, not to kfac"),
        (
            "optimizer.name=minsr optimizer.momentum=0.99",
            "optimizer.momentum applies to spring, not to minsr",
        ),
        ("optimizer.name=spring optimizer.momentum=1", "optimizer.momentum cannot be 1"),
        ("optimizer.name=spring optimizer.inverse_period=2", "optimizer.inverse_period applies to kfac,"),
        ("optimizer.name=optax optimizer.decay_steps=10", "optimizer.decay_steps applies to"),
    ],
)
def test_a_setting_that_does_not_apply_is_refused_by_name(overrides, cause):
    with pytest.raises(InputError) as refused:
        load("He", overrides.split())
    assert str(refused.value).startswith(cause)


CHOICES = [
    *(f"ansatz.name={name}" for name in NETWORK_KEYS),
    *(f"optimizer.name={name}" for name in OPTIMIZER_KEYS),
]


@pytest.mark.parametrize("choice", CHOICES)
def test_a_resolved_config_loads_again_and_hands_no_default_to_another_choice(choice, tmp_path):
    directory, settings = RunDirectory(tmp_path), load("He", [choice]).settings
    directory.create(settings)
    assert directory.stored_settings() == settings
    section = choice.partition(".")[0]
    # A function would need another optimizer too.
    for other in (other for other in CHOICES if other.startswith(section) and "function" not in other):
        switched = load(str(directory.config), [other])
        assert getattr(switched.settings, section) == getattr(load("He", [other]).settings, section)


def test_another_network_leaves_out_the_inputs_own_sizes_and_says_so():
    calculation = load(str(ROOT / "examples/lih.yaml"), ["ansatz.name=PsiFormer"])
    assert (calculation.settings.ansatz.width, calculation.settings.ansatz.jastrow) == (64, True)
    assert calculation.notes[-1].endswith("ansatz.name is psiformer: ansatz.pair_width.")


def test_the_inputs_learning_rate_does_not_multiply_a_scripts_optimizer(tmp_path):
    (tmp_path / "in.yaml").write_text("molecule: {preset: He}\noptimizer: {name: adam, learning_rate: 3e-4}")
    calculation = load(str(tmp_path / "in.yaml"), ["optimizer.name=optax"])
    assert calculation.settings.optimizer.learning_rate == 1
    assert calculation.notes[-1].endswith("optimizer.learning_rate.")


@pytest.mark.parametrize("optimizer", ["kfac", "spring", "adam"])
def test_a_released_run_is_known_as_such_whatever_its_optimizer(optimizer):
    stored = Path(__file__).parent / "stored/methods" / optimizer / "config.yaml"
    assert is_of_earlier_release(load(str(stored)).settings)
    assert not is_of_earlier_release(load("He", [f"optimizer.name={optimizer}"]).settings)
