"""The addresses at which pmap's processes listen: one each, on the network that leads to the coordinator."""

import ipaddress
import socket
from typing import NamedTuple

from qmc_mpi.errors import InputError


class Endpoint(NamedTuple):
    host: str
    port: int  # 0 stands for any that is free

    @classmethod
    def parse(cls, address: str) -> "Endpoint":
        host, _, port = address.rpartition(":")
        return cls(host.strip("[]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def family(self) -> socket.AddressFamily:
        """Of a numeric host."""
        return socket.AF_INET6 if ":" in self.host else socket.AF_INET


def resolved(endpoint: Endpoint) -> Endpoint:
    """With a numeric host. Loopback goes last, and IPv4 before IPv6, so that all processes choose alike."""
    try:
        found = socket.getaddrinfo(*endpoint, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise InputError(
            f"the host {endpoint.host} is unknown on {socket.gethostname()}. Set run.coordinator to "
            "HOST:PORT, with an address of process 0's node."
        ) from None
    hosts = [str(place[0]) for *_, place in found]
    host = min(hosts, key=lambda host: (ipaddress.ip_address(host).is_loopback, ":" in host))
    address = ipaddress.ip_address(host)
    if (getattr(address, "ipv4_mapped", None) or address).is_unspecified:
        raise InputError(
            f"run.coordinator is {endpoint}, which would listen on every network. Give the address of "
            "process 0's node that the other processes reach."
        )
    return endpoint._replace(host=host)


def free(endpoint: Endpoint) -> Endpoint:
    """Checks that this process could listen there, since JAX would crash if not, and fills in the port."""
    try:
        with socket.create_server(endpoint, family=endpoint.family) as probe:
            return endpoint._replace(port=probe.getsockname()[1])
    except OSError as error:
        raise InputError(
            f"cannot listen at {endpoint}: {(error.strerror or '').partition(' (')[0]}. Give run.coordinator "
            "an address of process 0's own node, and a port that is free."
        ) from None


def own_host_towards(endpoint: Endpoint) -> str:
    """The address from which this node reaches a numeric endpoint. Nothing is sent."""
    with socket.socket(endpoint.family, socket.SOCK_DGRAM) as probe:
        probe.connect(endpoint)
        return probe.getsockname()[0]
