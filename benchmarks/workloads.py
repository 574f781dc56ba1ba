"""The systems that the benchmarks time, as overrides of plain.yaml, or of quick.yaml if they are 'ranged'."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qmc_mpi.config.loading import load
from qmc_mpi.parallel.team import Team
from qmc_mpi.stages.job import Job
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.launching import open_job

EXAMPLE, DEFAULTS = (str(Path(__file__).with_name(f"{name}.yaml")) for name in ("plain", "quick"))


def _atoms(*atoms: tuple[str, float, float]) -> str:
    """In a plane, in bohr."""
    listed = "; ".join(f"{symbol} {x:.4f} {y:.4f} 0" for symbol, x, y in atoms)
    return f"molecule={{atoms: {listed}, unit: bohr}}"


def _cumulene(carbons: int) -> list[str]:
    """H2C=C=...=CH2 with ccECP, which is flat for an even count. It has 4 × carbons + 4 electrons."""
    end = 2.45 * (carbons - 1)
    hydrogens = [("H", x, y) for x in (-1.05, end + 1.05) for y in (-1.76, 1.76)]
    return [_atoms(*(("C", 2.45 * n, 0) for n in range(carbons)), *hydrogens), "molecule.ecp=ccecp"]


NAMES = {
    "lih": [],
    "n2": ["molecule.preset=N2"],
    "benzene": [f"molecule.file={Path(__file__).parent.parent / 'examples/benzene.xyz'}"],
    **{
        f"h{count}": [_atoms(*(("H", 1.8 * n, 0) for n in range(count)))]
        for count in (4, 10, 20, 40, 80, 160)
    },
    **{f"c{count}h4": _cumulene(count) for count in (2, 4, 8, 16, 24, 32)},
    "lih_crystal": [
        "molecule={atoms: Li 0 0 0; H 3.8371 3.8371 3.8371, unit: bohr}",
        "crystal.lattice=0 3.8371 3.8371; 3.8371 0 3.8371; 3.8371 3.8371 0",
    ],
    "defaults": [
        "ansatz.cusp=true",
        "sampler={jumps: 1, exchanges: 1}",
        "optimizer.clip_floor=1",
        "train={spin_penalty: auto, average_steps: 100}",
    ],
    "ferminet": [],
    "ranged": ["ansatz.range=3"],
    "psiformer": ["ansatz={name: psiformer, layers: 2, heads: 4}"],
    "lapnet": ["ansatz={name: lapnet, layers: 2, heads: 4}"],
    "default_ferminet": ["ansatz={layers: 4, width: 256, pair_width: 32, determinants: 16}"],
    "default_psiformer": ["ansatz={name: psiformer, layers: 4, width: 256, heads: 4, determinants: 16}"],
}


def overrides(workload: str) -> list[str]:
    """Of a text such as 'n2 psiformer sampler.walkers=64', whose words are names above or settings."""
    return [override for word in shlex.split(workload) for override in NAMES.get(word, [word])]


@contextmanager
def job_for(workload: str, team: Team | None = None) -> Iterator[Job]:
    """In this process, unless a team is given. It writes nothing."""
    source = DEFAULTS if "ranged" in shlex.split(workload) else EXAMPLE
    with open_job(
        team or Team(), load(source, overrides(workload)), RunDirectory(Path()), trains=True
    ) as job:
        yield job
