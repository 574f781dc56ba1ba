"""One job over two hosts: network namespaces with names of their own, joined by one cable."""

import contextlib
import json
import os
import subprocess

import pytest
from processes import RIG_JOB, assert_same_energies, qmc, result, wait_until

pytestmark = pytest.mark.rig

ADDRESSES = {"alpha": "10.77.0.1", "beta": "10.77.0.2"}
# Takes the place of ssh. Usage: enter HOST COMMAND...
ENTER = """#!/bin/sh
host=$1
shift
exec ip netns exec "{prefix}$host" unshare --uts --mount sh -c \\
  'hostname "$0" && mount --bind {hosts} /etc/hosts && exec "$@"' "$host" "$@"
"""
# MPICH passes ssh's -x, and a command line for a shell.
REMOTE_SHELL = """#!/bin/sh
host=$2
shift 2
exec {enter} "$host" sh -c "$*"
"""
TCP_ONLY = {"UCX_TLS": "tcp,self", "FI_PROVIDER": "tcp"}


@pytest.fixture(scope="module")
def hosts(rig_program, tmp_path_factory):
    """The script that enters a host, and a function that counts the bytes that beta has sent."""
    program, folder = rig_program("ip", as_root=True), tmp_path_factory.mktemp("hosts")
    prefix = f"qmc-{os.getpid()}-"

    def ip(words):
        return subprocess.run(
            [program, *words.split()], check=True, stdout=subprocess.PIPE, timeout=30
        ).stdout

    with contextlib.ExitStack() as stack:
        for host in ADDRESSES:
            ip(f"netns add {prefix}{host}")
            stack.callback(ip, f"netns delete {prefix}{host}")
        ip(f"link add cable netns {prefix}alpha type veth peer name cable netns {prefix}beta")
        for host, address in ADDRESSES.items():
            for words in (f"address add {address}/24 dev cable", "link set cable up", "link set lo up"):
                ip(f"-n {prefix}{host} {words}")
        # MPI passes over a link that the kernel has not yet marked as up, which takes up to a second.
        wait_until(
            lambda: all(b"state UP" in ip(f"-n {prefix}{host} link show cable") for host in ADDRESSES),
            30,
            lambda: "the cable stays down",
        )
        (folder / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{a} {h}\n" for h, a in ADDRESSES.items())
        )
        for name, text in (("enter", ENTER), ("ssh", REMOTE_SHELL)):
            (folder / name).write_text(
                text.format(prefix=prefix, hosts=folder / "hosts", enter=folder / "enter")
            )
            (folder / name).chmod(0o755)
        yield (
            folder,
            lambda: json.loads(ip(f"-n {prefix}beta -j -s link show cable"))[0]["stats64"]["tx"]["bytes"],
        )


def launcher(folder, programs, layout, ranks):
    remote = ["-launcher", "ssh", "-launcher-exec", folder / "ssh"]
    return [folder / "enter", "alpha", programs / "mpirun", *remote, "-hosts", layout, "-n", ranks]


def test_mpi_ranks_on_two_hosts_get_node_local_cards_and_the_serial_energies(
    hosts, rig_environment, serial_rig_job, tmp_path
):
    programs = rig_environment("mpich")
    start = launcher(hosts[0], programs, "alpha:1,beta:2", 3)
    environment = TCP_ONLY | {"CUDA_VISIBLE_DEVICES": "4,5"}
    qmc("run", *RIG_JOB, "-o", tmp_path, programs=programs, launcher=start, environment=environment)
    found = [
        (rank["host"], rank["local_rank"], rank["cuda_visible_devices"])
        for rank in result(tmp_path)["placement"]
    ]
    assert found == [("alpha", 0, "4"), ("beta", 0, "4"), ("beta", 1, "5")]
    assert_same_energies(tmp_path, serial_rig_job)


@pytest.mark.parametrize("backend", ["mpi", "pmap"])
def test_the_sums_cross_the_cable(hosts, rig_environment, backend):
    (folder, bytes_sent), programs = hosts, rig_environment("mpich")
    before = bytes_sent()
    start = launcher(folder, programs, "alpha,beta", 2)
    done = qmc(
        "doctor", "--json", f"run.backend={backend}", programs=programs, launcher=start, environment=TCP_ONLY
    )
    assert [rank["host"] for rank in json.loads(done.stdout)["ranks"]] == ["alpha", "beta"]
    assert bytes_sent() - before > 16e6
