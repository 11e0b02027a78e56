"""What JAX has started so far. Every use of `jax._src` is here, with a public fallback.

The public ways to ask would start a backend, after which `jax.distributed.initialize` fails.
"""

import jax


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


def _has_coordinator() -> bool:
    if hasattr(jax.distributed, "is_initialized"):
        return bool(jax.distributed.is_initialized())
    from jax._src.distributed import global_state  # pragma: no cover (before JAX 0.5)

    return global_state.client is not None  # pragma: no cover
