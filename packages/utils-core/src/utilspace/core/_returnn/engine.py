"""Which framework the experiment uses."""

from typing import ClassVar

from . import bridge
from .config import Config, get_global_config, read_config


class BackendEngine:
    """Records the framework of this process, for code that has to behave differently on each.

    Selecting one imports and starts nothing, except inside RETURNN, where it sets up the frontend.
    `selected_engine` is one of the four constants, or None; it may be read and assigned directly.

    Examples:
        >>> BackendEngine.select_engine(config={"backend": "torch"})
        >>> BackendEngine.is_torch_selected()
        True
        >>> BackendEngine.selected_engine = None
    """

    __module__ = "utilspace.core"

    TensorFlowNetDict: ClassVar[int] = 1
    TensorFlow: ClassVar[int] = 2
    Torch: ClassVar[int] = 3
    Jax: ClassVar[int] = 4

    selected_engine: ClassVar[int | None] = None

    @classmethod
    def select_engine(
        cls,
        *,
        engine: int | None = None,
        default_fallback_engine: int | None = None,
        config: Config = None,
        _select_rf_backend: bool = True,
    ) -> None:
        """Choose the framework, in place of any earlier choice.

        In a RETURNN that has not switched to utilspace, the frontend is set up only if
        `returnn.frontend` is imported.

        Args:
            engine: One of the constants. It wins over the other arguments.
            default_fallback_engine: The constant to use if the config does not decide.
            config: A mapping or a RETURNN `Config`, by default the global config. Its `backend`
                is "tensorflow-net-dict", "tensorflow", "torch" or "jax"; without that, a true
                `use_tensorflow` means the first of them.
            _select_rf_backend: Whether to set up the frontend of a running RETURNN.

        Raises:
            RuntimeError: Nothing names a framework.
            ValueError: The name or number is unknown.
        """
        if engine is None and config is None:
            config = get_global_config()
        if engine is None:
            engine = _configured(config)
        if engine is None:
            engine = default_fallback_engine
        if engine is None:
            raise RuntimeError(
                "no backend is selected: call BackendEngine.select_engine(engine=...), "
                f"or set the config's 'backend' to one of {', '.join(_ENGINES)}"
            )
        if engine not in _ENGINES.values():
            raise ValueError(f"expected a constant such as BackendEngine.Torch, found {engine!r}")
        cls.selected_engine = engine
        if _select_rf_backend:
            bridge.select_frontend(_FRONTENDS[engine])

    @classmethod
    def get_selected_engine(cls) -> int:
        """Return the chosen constant; before any choice, let the global config make one.

        Raises:
            RuntimeError: Nothing is selected, and the global config names no framework.
        """
        if cls.selected_engine is None:
            cls.select_engine()
            return cls.get_selected_engine()
        return cls.selected_engine

    @classmethod
    def is_tensorflow_selected(cls) -> bool:
        """Tell whether `get_selected_engine()` is either of the TensorFlow constants."""
        return cls.get_selected_engine() in (cls.TensorFlowNetDict, cls.TensorFlow)

    @classmethod
    def is_torch_selected(cls) -> bool:
        """Tell whether `get_selected_engine()` is `Torch`."""
        return cls.get_selected_engine() == cls.Torch

    @classmethod
    def is_jax_selected(cls) -> bool:
        """Tell whether `get_selected_engine()` is `Jax`."""
        return cls.get_selected_engine() == cls.Jax


_ENGINES = {
    "tensorflow-net-dict": BackendEngine.TensorFlowNetDict,
    "tensorflow": BackendEngine.TensorFlow,
    "torch": BackendEngine.Torch,
    "jax": BackendEngine.Jax,
}
_FRONTENDS = {
    BackendEngine.TensorFlowNetDict: "returnn_layers_tf",
    BackendEngine.TensorFlow: "tf",
    BackendEngine.Torch: "torch",
    BackendEngine.Jax: "jax",
}


def _configured(config: Config) -> int | None:
    name = read_config(config, "value", "backend")
    if name:
        if name not in _ENGINES:
            raise ValueError(f"unknown backend {name!r}: expected one of {', '.join(_ENGINES)}")
        return _ENGINES[name]
    if read_config(config, "bool", "use_tensorflow", False):
        return BackendEngine.TensorFlowNetDict
    return None
