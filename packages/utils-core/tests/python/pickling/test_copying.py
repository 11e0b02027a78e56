import collections
import enum
import functools
import importlib.util
import os
import re
import threading
import typing
from types import MethodType, ModuleType, SimpleNamespace

import numpy as np
import pytest

from utilspace.core import custom_exec, deepcopy

CLASSES = """
import abc, dataclasses, enum, functools, typing

rate = 1

class Base(abc.ABC):
    __slots__ = ("tag",)
    LIMIT = [3]
    def get(self): return rate
    @abc.abstractmethod
    def step(self): ...

class Model(Base):
    def step(self): return super().get()
    @property
    def a(self): return rate
    @functools.cached_property
    def b(self): return rate
    @staticmethod
    def c(): return rate
    @classmethod
    def d(cls): return rate
    def __setstate__(self, state): self.restored = True
    def __getstate__(self): return 1

class Child(Model): pass

@dataclasses.dataclass(frozen=True)
class Options(typing.Generic[typing.AnyStr]):
    sizes: list = dataclasses.field(default_factory=list)
    def get(self): return rate

class Point(typing.NamedTuple):
    x: int
    def get(self): return rate

class Mode(enum.Enum):
    FAST = 1
    def get(self): return rate

@functools.cache
def cached(): return rate

model, options, point, mode = Child(), Options([1]), Point(1), Mode.FAST
"""


def config_from(source, **names):
    custom_exec(source, "test.config", names, names)
    return names


def test_shared_references_and_cycles():
    shared = [1]
    source = {"a": shared, "b": (shared, {2})}
    source["self"] = source
    result = deepcopy(source)
    assert result["b"] == ([1], {2})
    assert result["a"] is result["b"][0] is not shared
    assert result["self"] is result


def test_what_stays_the_same():
    unlisted = ModuleType("unlisted")
    same = [os, vars(os), unlisted, os.path.join, collections.Counter, len, np.add]
    same += [type(None), ..., "some text", typing.TypeVar("T"), enum.Enum("Local", "A").A]
    for original, result in zip(same, deepcopy(same), strict=True):
        assert result is original


def test_functions_of_a_module_loaded_by_hand_keep_their_globals(tmp_path):
    path = tmp_path / "plugin.py"
    path.write_text("import threading\nlock = threading.Lock()\ndef get_lock(): return lock")
    spec = importlib.util.spec_from_file_location("plugin", path)
    plugin = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(plugin)
    assert deepcopy({"hook": plugin.get_lock})["hook"]() is plugin.lock


def test_a_config_that_starts_from_a_modules_names_is_copied():
    config = {"__name__": "os", "__spec__": os.__spec__}
    exec("lr = 1; get_lr = lambda: lr", config)
    variant = deepcopy(config)
    variant["lr"] = 2
    assert (config["get_lr"](), variant["get_lr"]()) == (1, 2)


def test_a_dict_that_only_looks_like_a_modules_is_copied():
    lookalike = {"__name__": "os", "__loader__": None, "pattern": re.compile("a")}
    result = deepcopy(lookalike)
    assert result == lookalike and result is not lookalike


def test_stop_types_at_any_depth():
    lock = threading.Lock()
    source = SimpleNamespace(array=np.array([[lock]]), closure=lambda: lock)
    result = deepcopy(source, stop_types=[type(lock)])
    assert result.array is not source.array
    assert result.array[0, 0] is result.closure() is lock
    with pytest.raises(TypeError, match="stop_types"):
        deepcopy(source)


def test_containers_as_stop_types():
    source = SimpleNamespace(kept={}, pair=([],), copied=[], builtin=len, f=lambda x=1: x)
    result = deepcopy(source, stop_types=[dict, tuple])
    assert result.kept is source.kept and result.pair is source.pair
    assert result.copied is not source.copied
    assert (result.builtin, result.f()) == (len, 1)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype="float32").reshape(2, 3).T,
        np.arange(6, dtype=">i4")[::2],
        np.broadcast_to(1.5, (2, 2)),
        np.zeros(2, "i4,f4"),
        np.array([{"a": 1}]),
        np.ma.array([1, 2], mask=[0, 1]),
    ],
)
def test_arrays(array):
    result, again = deepcopy([array, array])
    np.testing.assert_array_equal(result, array, strict=True)
    assert result is again and type(result) is type(array)
    assert result.flags.writeable and not np.shares_memory(result, array)


def test_a_function_keeps_its_trimmings():
    def function(x: int, y=2, *, z=3):
        """Add."""
        return x + y + z

    function.tags = ["a"]
    result = deepcopy(function)
    assert result is not function and result(1) == 6
    assert result.tags is not function.tags
    for name in "tags", "__qualname__", "__module__", "__doc__", "__annotations__":
        assert getattr(result, name) == getattr(function, name)
    assert result.__globals__ is globals()


def test_closures_share_their_copied_variables():
    count, items = 0, []

    def bump(times):
        nonlocal count
        count += 1
        return bump(times - 1) if times > 1 else late

    new_bump, read, new_items = deepcopy((bump, lambda: (count, items), items))
    late = None
    with pytest.raises(NameError, match="late"):  # not yet assigned when it was copied
        new_bump(3)
    assert (read()[0], count) == (3, 0)
    assert read()[1] is new_items is not items


def test_instances_and_methods_of_local_classes():
    class Local:
        def get(self):
            return self.items

    local = Local()
    local.items = [1]
    local.attached = MethodType(lambda self: self, local)
    result, method = deepcopy((local, functools.partial(local.get)))
    assert type(result) is Local and result.attached() is result
    assert method() is result.items is not local.items


@pytest.mark.parametrize("names", [{}, {"__name__": "__config__"}, {"__name__": "__main__"}])
@pytest.mark.parametrize("function_first", [False, True])
def test_a_function_reads_from_the_copied_namespace(names, function_first):
    config = config_from("import math\nrate = 1\ndef get(): return abs(rate)", **names)
    result = deepcopy([config["get"] if function_first else None, config])[1]
    result["rate"] = -2
    assert (config["get"](), result["get"]()) == (1, 2)
    assert result["__builtins__"] is config["__builtins__"]


def test_methods_read_from_the_copied_namespace():
    config = config_from(CLASSES)
    model, new = deepcopy((config["model"], config))
    new["rate"] = 2
    assert model is new["model"] and type(model) is new["Child"] and model.restored
    assert [model.step(), model.a, model.b, model.c(), model.d(), new["cached"]()] == [2] * 6
    assert (new["options"].get(), new["point"].get(), config["model"].get()) == (2, 2, 1)
    assert (new["options"], new["Options"]().sizes) == (new["Options"]([1]), [])
    assert (new["Point"](5).x, model.LIMIT, new["mode"]) == (5, [3], config["Mode"].FAST)
    with pytest.raises(TypeError, match="abstract"):
        new["Base"]()


def test_a_class_stays_when_its_namespace_is_not_copied():
    options = config_from(CLASSES)["options"]
    result = deepcopy(options)
    assert result == options and result.sizes is not options.sizes


def test_nothing_heavy_is_imported(run_python):
    source = """
        import sys
        from utilspace.core import deepcopy
        print(deepcopy(lambda: 1)(), {"cloudpickle", "numpy"} & set(sys.modules))
    """
    assert run_python(source) == "1 set()\n"


class Wrapper:
    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self):
        return self.__wrapped__()


@Wrapper
def wrapped():
    return 1


def test_an_importable_function_stays_even_if_it_is_wrapped_in_an_object():
    local = Wrapper(lambda: 2)
    same, copied = deepcopy([wrapped, local])
    assert same is wrapped
    assert copied is not local and copied() == 2
