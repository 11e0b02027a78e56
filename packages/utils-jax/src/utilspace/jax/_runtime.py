"""What JAX has started so far. Every use of `jax._src` is here, with a public fallback.

The public ways to ask would start a backend, after which `jax.distributed.initialize` fails.
"""

from contextlib import AbstractContextManager, nullcontext

import jax
from jax.sharding import Mesh


def backend_is_started() -> bool:
    """Tell whether JAX has started a backend. If that cannot be told, assume that it has."""
    try:
        from jax._src.xla_bridge import backends_are_initialized
    except ImportError:
        return True
    return backends_are_initialized()


def process_count() -> int:
    """Return the number of JAX processes, without starting a backend for a lone one."""
    if _has_coordinator() or backend_is_started():  # TPU pods need no coordinator
        return int(jax.process_count())
    return 1


def use_mesh(mesh: Mesh | None) -> AbstractContextManager[object]:
    """Replace the mesh that the caller may have set, under which JAX refuses arrays on another."""
    context: AbstractContextManager[object] = nullcontext()
    if hasattr(jax, "set_mesh"):
        context = jax.set_mesh(mesh)
    elif hasattr(jax.sharding, "use_mesh") and mesh is not None:  # pragma: no cover (JAX 0.6)
        context = jax.sharding.use_mesh(mesh)
    return context


def _has_coordinator() -> bool:
    if hasattr(jax.distributed, "is_initialized"):
        return bool(jax.distributed.is_initialized())
    from jax._src.distributed import global_state  # pragma: no cover (before JAX 0.5)

    return global_state.client is not None  # pragma: no cover
