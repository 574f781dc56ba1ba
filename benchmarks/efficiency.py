"""Times two ranks against two independent jobs of half the walkers, which run at once and send nothing.

Usage: python benchmarks/efficiency.py WORKLOAD
"""

import json
import subprocess
import sys
from statistics import fmean, median

from workloads import EXAMPLE, overrides

from qmc_mpi.config.loading import load
from qmc_mpi.parallel.local_launch import local_launch

PAIRS, STEPS = 5, 50


def main() -> None:
    given = overrides(f"sampler.burn_in=2 {sys.argv[1]}")
    half = load(EXAMPLE, given).settings.sampler.walkers // 2
    launch = local_launch(2, ["-m", "qmc_mpi"])
    words = ["bench", EXAMPLE, *given, f"--steps={STEPS}", "--no-phases", "--json"]
    alone = [*launch.launcher, sys.executable, *launch.program, *words, "run.backend=serial"]
    ratios = []
    for _ in range(PAIRS):
        together = json.loads(launch.output("mpi", words))["seconds_per_step"]
        lines = subprocess.check_output([*alone, f"sampler.walkers={half}"], text=True).splitlines()
        apart = fmean(json.loads(line)["seconds_per_step"] for line in lines)
        ratios.append(apart / together)
        print(f"2 ranks {1e3 * together:.1f} ms, apart {1e3 * apart:.1f} ms: {ratios[-1]:.0%}", flush=True)
    print(f"median efficiency {median(ratios):.1%}")


if __name__ == "__main__":
    main()
