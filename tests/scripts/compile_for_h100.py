"""Compiles every stage's step for an H100, on a machine that needs no card.

Usage: compile_for_h100.py REPORT [INPUT KEY=VALUE ...].

ci/gpu --compile runs it. It needs XLA's CUDA plugin and mpi4jax's CUDA bridge.
"""

import json
import re
import sys
import tempfile
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import jax
from jax.experimental import topologies

from qmc_mpi.parallel.hardware import SHARE_OF_MEMORY, Hardware
from qmc_mpi.parallel.team import Team
from qmc_mpi.sampling.streams import Stream
from qmc_mpi.stages.burn_in import burn_in
from qmc_mpi.stages.chain import Chain
from qmc_mpi.stages.dmc_walk import dmc_chain, settled
from qmc_mpi.stages.evaluate import evaluation_chain
from qmc_mpi.stages.job import Job
from qmc_mpi.stages.pretrain import hartree_fock_start, pretrain
from qmc_mpi.stages.snapshot import Snapshot
from qmc_mpi.stages.train import training_chain
from qmc_mpi.steps.dmc import first_state
from qmc_mpi.storage.run_directory import RunDirectory
from qmc_mpi.workflows.launching import open_job
from qmc_mpi.workflows.requests import Command, as_a_new_run
from qmc_mpi.workflows.snapshots import untrained

# NVIDIA's figures for the SXM card, under the names that XLA gives them.
CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 * 2**30,
    "memory_bandwidth": 3_350_000_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    # With a driver before 12.3, XLA would keep cuBLAS out of its command buffers.
    "driver_version": '"12.8.0"',
    "runtime_version": '"12.8.0"',
    "compile_time_toolkit_version": '"12.8.0"',
}
# Tuning would need the card, and Triton's matrix products cannot do without it.
UNTUNED = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
# These only name or describe a buffer.
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "opt-barrier"}


@cache
def card():
    figures = " ".join(f"{name}: {value}" for name, value in CARD.items())
    description = (
        f'gpu_device_info {{ {figures} cuda_compute_capability {{ major: 9 }} }} platform_name: "CUDA" '
        "dnn_version_info { major: 9 minor: 10 } runtime_version { major: 12 minor: 8 }"
    )
    topology = topologies.get_topology_desc(platform="cuda", target_config=description, topology="1x1x1")
    return jax.sharding.SingleDeviceSharding(topology.devices[0])


def kernels(text):
    """Of one call of the compiled program, by kind. A loop of unknown length counts once, and a choice as
    its longest branch."""
    bodies = dict(re.findall(r"^(?:ENTRY )?(%\S+) \(.*?\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL))

    @cache
    def count(name):
        total = Counter()
        for line in bodies[name].splitlines():
            if not (match := re.search(r" = .*? ([a-z-]+)\(", line)) or (kind := match[1]) in FREE:
                continue
            inner = [count(x) for x in re.findall(r"%[\w.-]+", line[match.end() :]) if x in bodies]
            if kind == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', line)
                body = count(re.search(r"body=(%[\w.-]+)", line)[1])
                for _ in range(int(known[1]) if known else 1):
                    total += body if known else sum(inner, Counter())
            elif kind in ("conditional", "call"):
                total += max(inner, key=Counter.total)
            elif not kind.endswith("-done"):
                target = re.search(r'custom_call_target="(.*?)"', line)
                total[target[1] if target else kind] += 1
        return total

    return count(re.search(r"^ENTRY (%\S+)", text, re.MULTILINE)[1])


def launches(folder, text):
    """What the host must start, from XLA's dump of its schedule. A command buffer of many kernels is one."""
    (schedule,), (metadata,) = (
        list(folder.glob(f"*{end}.txt")) for end in ("after_thunk_passes", "metadata")
    )
    turns = dict(re.findall(r'%(while\S*) = .*"known_trip_count":\{"n":"(\d+)"', text))
    names = {int(n): name for name, n in re.findall(r'"(while.*)"\s+thunk_id: (\d+)', metadata.read_text())}
    lines = re.findall(r"^( *)(?:(\d+): k)?(\w*branch\w*|(?<=k)\w+)", schedule.read_text(), re.MULTILINE)
    pending = deque((len(indent), int(number or 0), kind) for indent, number, kind in lines)

    def count(outer):
        found = []
        while pending and pending[0][0] > outer:
            depth, number, kind = pending.popleft()
            inner = count(depth)
            if kind == "While":
                found.append(sum(inner) * int(turns.get(names[number], 1)))
            else:
                found.append(
                    1 if kind == "CommandBuffer" else max(inner) if kind == "Conditional" else sum(inner) or 1
                )
        return found

    return sum(count(-1))


def examined(step, arguments):
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=card()), arguments)
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        compiled = jax.jit(step).lower(*shapes).compile(UNTUNED | {"xla_dump_to": folder})
        seconds, text, memory = time.process_time() - began, compiled.as_text(), compiled.memory_analysis()
        held = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
        return {
            "launches": launches(Path(folder), text),
            "kernels": kernels(text).total(),
            "kinds": dict(kernels(text).most_common()),
            "memory_mb": held / 1e6,
            "compile_seconds": seconds,
        }


def chain_of(stage):
    """The chain that a stage would step, whose programs are left uncompiled."""
    made, initialise = [], Chain.__init__

    def stop_after(chain, *arguments, **options):
        initialise(chain, *arguments, **options)
        made.append(chain)
        raise StopIteration

    def uncompiled(job, program):
        return partial(program.step, job.backend.collectives())

    with (
        patch.object(Chain, "__init__", stop_after),
        patch.object(Job, "compiled", uncompiled),
        suppress(StopIteration),
    ):
        stage()
    return made[0]


def programs(job):
    """Each one's name, function and arguments."""
    start = untrained(job, None)
    plain, walk = (
        start.for_next_stage(stage="burn_in"),
        first_state(start.state.parameters, 0.01, start.walkers.positions),
    )
    walking = replace(job, settings=settled(job.settings, job.molecule, job.directory, ""))
    stages = {
        "train": lambda: training_chain(job, start),
        "burn_in": lambda: burn_in(job, plain, Stream.BURN_IN),
        "evaluate": lambda: evaluation_chain(job, plain.entering("evaluate"), 0),
        "dmc": lambda: dmc_chain(walking, Snapshot(*walk, None, "dmc"), 0.01),
    }
    if job.settings.pretrain.steps:
        stages["pretrain"] = lambda: pretrain(job, plain, hartree_fock_start(job))
    for name, stage in stages.items():
        chain = chain_of(stage)
        walkers = chain._walkers
        if chain._mover:
            arguments = (chain.state.without_training(), walkers, chain._inputs_of_moves)
            walkers = jax.eval_shape(chain._mover, *arguments)[1]
            if name in ("train", "pretrain"):
                yield f"{name}_moves", chain._mover, arguments
        own = (walkers, chain._held) if chain._collect else walkers
        yield name, chain._step, (chain.state, own, chain.inputs)


def main(report, source="N2", *overrides):
    overrides = ["recipe=production", *overrides, "run={backend: mpi, compilation_cache: null}"]
    calculation, found = as_a_new_run(Command("run", source, overrides)), {}
    # JAX takes three quarters of a card.
    Hardware.chunk_bytes = int(0.75 * CARD["device_memory_size"] * SHARE_OF_MEMORY)
    with open_job(Team(), calculation, RunDirectory(Path()), trains=True) as job:
        for name, step, arguments in programs(job):
            found[name] = own = examined(step, arguments)
            Path(report).write_text(json.dumps(found, indent=2) + "\n")
            layout = "{}: {kernels} kernels, {launches} launches, {memory_mb:.0f} MB, {compile_seconds:.0f} s"
            print(layout.format(name, **own), flush=True)
            assert name.endswith("moves") or "mpi_allgather_ffi" in own["kinds"]
            assert not [kind for kind in own["kinds"] if "callback" in kind or "lapack" in kind]
    assert "mpi_allreduce_ffi" in found["train"]["kinds"]


if __name__ == "__main__":
    main(*sys.argv[1:])
