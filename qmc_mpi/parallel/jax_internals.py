"""All that is taken from JAX's private modules. Check this file before allowing a newer JAX."""

from typing import Any

from jax._src import compilation_cache, xla_bridge
from jax._src.compilation_cache_interface import CacheInterface
from jax._src.distributed import global_state
from jax._src.lib import _jax


def devices_have_started() -> bool:
    """Every public way to ask would start them."""
    return xla_bridge.backends_are_initialized()


def coordinator_client() -> Any:
    """Has the key-value store and the barriers of jax.distributed."""
    return global_state.client


def cpu_client_with_gloo(host: str) -> Any:
    """Its collectives listen at `host`."""
    gloo = _jax.make_gloo_tcp_collectives(global_state.client, hostname=host)
    return xla_bridge.make_cpu_client(collectives=gloo)


def cache_store() -> CacheInterface | None:
    return compilation_cache._cache


def set_cache_store(store: CacheInterface | None) -> None:
    """With None, JAX makes its own when it next compiles, if it has a folder for one."""
    compilation_cache.reset_cache()
    compilation_cache._cache = store
