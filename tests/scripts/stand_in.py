"""Usage: stand_in.py SOCKET ARGUMENTS... Has fork_server.py do what `python ARGUMENTS...` would.

To whoever starts it, a launcher included, it is that process: it hands over its descriptors, environment and
signals, and ends in the same way.
"""

import json
import os
import signal
import socket
import sys
from contextlib import suppress


def forward(number, _):
    with suppress(ProcessLookupError):
        os.kill(process, number)


# The listing has a descriptor of its own, which is closed again.
descriptors = [int(name) for name in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{name}")]
job = {
    "words": sys.argv[2:],
    "descriptors": descriptors,
    "environment": dict(os.environ),
    "cores": [*os.sched_getaffinity(0)],
    "cwd": os.getcwd(),
}
with socket.socket(socket.AF_UNIX) as channel, channel.makefile() as answers:
    channel.connect(sys.argv[1])
    socket.send_fds(channel, [b"."], descriptors)
    channel.sendall(json.dumps(job).encode() + b"\n")
    process = int(answers.readline())
    for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, forward)
    status = int(answers.readline())
if status < 0:
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)
sys.exit(status)
