"""How much memory this process's machine, container or batch job has."""

import os
from contextlib import suppress
from pathlib import Path


def host_bytes(ranks: int = 1, root: Path = Path("/")) -> int | None:
    """For each of a host's ranks, without swap. None where the system does not say.

    A cgroup's limit is not divided, since it may be one rank's alone.
    """
    limits = []
    with suppress(ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // ranks)
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, place = line.split(":", 2)
            if controllers in ("", "memory"):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                for group in (Path(place.lstrip("/")), *Path(place.lstrip("/")).parents):
                    # 'max' stands for no limit.
                    with suppress(OSError, ValueError):
                        limits.append(int((root / "sys/fs/cgroup" / controllers / group / name).read_text()))
    return min(limits, default=None)
