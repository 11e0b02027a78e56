import collections
import functools
import math
import os
import pickle
import struct
import sys
import threading
import types

import numpy as np
import pytest

from utilspace import core
from utilspace.core import custom_exec, deserialize_object, serialize_object

# [vars(math), math, 7], as version 1.0 writes it.
FRAME_OF_VERSION_1 = (
    b"N\x00\x00\x00\x80\x05\x95C\x00\x00\x00\x00\x00\x00\x00]\x94(\x8c\x0bmodule_dic"
    b"t\x94\x8c\x04math\x94\x86\x94Q\x8c\timportlib\x94\x8c\rimpo"
    b"rt_module\x94\x93\x94h\x02\x85\x94R\x94K\x07e."
)


def through_wire(obj):
    return deserialize_object(serialize_object(obj))


def frame(payload):
    return struct.pack("<i", len(payload)) + payload


@pytest.fixture
def cloudpickle():
    return pytest.importorskip("cloudpickle")


@pytest.fixture
def no_cloudpickle(monkeypatch):
    monkeypatch.setitem(sys.modules, "cloudpickle", None)


def test_plain_data_is_a_standard_pickle(no_cloudpickle):
    value = {"a": (1, b"x", {2.5}), "__name__": "os", "type": type(None)}
    data = serialize_object(value)
    assert data == frame(data[4:])
    assert pickle.loads(data[4:]) == value


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_any_standard_pickle_is_read(protocol):
    value = collections.OrderedDict(a=[1, "é", {2}])
    assert deserialize_object(frame(pickle.dumps(value, protocol))) == value


def test_a_frame_of_version_1_is_read():
    assert deserialize_object(FRAME_OF_VERSION_1) == [vars(math), math, 7]


def test_an_unknown_persistent_id_is_refused():
    with pytest.raises(pickle.UnpicklingError, match="newer"):
        deserialize_object(frame(b"Pfuture\n."))


def test_modules_and_their_dicts_go_by_name(no_cloudpickle):
    same = [os, vars(os), os.path, os.path.join, collections.Counter]
    assert list(map(id, through_wire(same))) == list(map(id, same))


@pytest.mark.parametrize("with_code", [False, True])
@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype="float32").reshape(2, 3).T,
        np.arange(6, dtype=">i4")[::2],
        np.frombuffer(b"read-only", "uint8"),
        np.zeros(2, "i4,f4"),
        np.array([{"a": 1}]),
        np.array(1.5),
    ],
)
def test_arrays_arrive_equal_and_writable(array, with_code):
    if with_code:
        pytest.importorskip("cloudpickle")
    result, again, _ = through_wire([array, array, (lambda: 0) if with_code else None])
    np.testing.assert_array_equal(result, array, strict=True)
    assert result.flags.writeable and result is again


@pytest.mark.parametrize("array", [np.uint8([[1, 2]]), np.ones((), ">f4"), np.ones(2, "i4,f4")])
def test_arrays_of_old_writers(array, monkeypatch):
    monkeypatch.setitem(sys.modules, "returnn", None)
    arguments = pickle.dumps((array.tobytes(), str(array.dtype), array.shape), 3)[2:-1]
    function = b"creturnn.util.task_system\nmake_numpy_ndarray_fromstring\n"
    result = deserialize_object(frame(b"\x80\x03" + function + arguments + b"R."))
    np.testing.assert_array_equal(result, array, strict=True)
    assert result.flags.writeable


def test_local_code_runs_in_another_process(cloudpickle, run_python, tmp_path):
    offset = 10

    class Local:
        def get(self, *, scale=2):
            return scale * offset

    (tmp_path / "frame").write_bytes(
        serialize_object([Local(), lambda *, y=1: y + offset, vars(os)])
    )
    source = """
        import os, sys
        from utilspace.core import read_pickled_object
        with open(sys.argv[1], "rb") as file:
            local, function, names = read_pickled_object(file)
        print(local.get(), function(), names is vars(os))
    """
    assert run_python(source, tmp_path / "frame") == "20 11 True\n"


@pytest.mark.parametrize("function_first", [False, True])
def test_a_function_stays_tied_to_the_namespace_it_travels_with(cloudpickle, function_first):
    config = {"__name__": "__config__"}
    source = "rate = 1\ndef get(): return rate\nclass Model:\n def get(self): return rate"
    custom_exec(source, "test.config", config, config)
    result = through_wire([config["get"] if function_first else None, config])[1]
    result["rate"] = 2
    assert (result["get"](), result["Model"]().get()) == (2, 2)
    assert (config["get"](), config["Model"]().get()) == (1, 1)


def test_a_function_alone_takes_only_the_globals_it_uses(cloudpickle):
    config = {"lock": threading.Lock()}
    custom_exec("rate = 1\ndef get(): return rate", "test.config", config, config)
    assert through_wire(config["get"])() == 1


def test_the_extra_is_named_only_where_it_would_help(no_cloudpickle):
    with pytest.raises(ModuleNotFoundError, match="'pickle' extra"):
        serialize_object([lambda: 0])
    with pytest.raises(TypeError, match="lock"):
        serialize_object([threading.Lock()])


def test_what_a_script_defines_reaches_another_script(cloudpickle, run_python, tmp_path):
    sender = """
        import functools, sys
        from utilspace.core import deserialize_object, serialize_object
        rate = 3
        @functools.cache
        def scaled(x): return rate * x
        class Model:
            def get(self): return rate
        frames = [serialize_object(scaled), serialize_object(Model())]
        open(sys.argv[1], "wb").write(b"".join(frames))
        back = deserialize_object(frames[1])
        rate = 4
        print(type(back) is Model, Model().get())
    """
    receiver = """
        import sys
        from utilspace.core import read_pickled_object
        with open(sys.argv[1], "rb") as file:
            print(read_pickled_object(file)(2), read_pickled_object(file).get())
    """
    assert run_python(sender, tmp_path / "frames") == "True 4\n"
    assert run_python(receiver, tmp_path / "frames") == "6 3\n"


def test_without_the_extra_a_scripts_code_goes_by_name(no_cloudpickle, monkeypatch):
    point = collections.namedtuple("Point", "x", module="__main__")
    monkeypatch.setattr(sys.modules["__main__"], "Point", point, raising=False)
    assert type(through_wire(point(1))) is point


def test_code_without_a_module_wakes_no_lazy_module(cloudpickle, monkeypatch):
    asked = []
    lazy = types.ModuleType("lazy")
    lazy.__getattr__ = asked.append
    monkeypatch.setitem(sys.modules, "lazy", lazy)
    config = {}
    source = "import functools\n@functools.cache\ndef one(): return 1\ndef get(): return one()"
    custom_exec(source, "test.config", config, config)
    assert (through_wire(config)["get"](), through_wire(config["get"])()) == (1, 1)
    assert not {"one", "get"} & set(asked)


def test_local_caches_arrive_empty(cloudpickle):
    @functools.lru_cache(maxsize=7)
    def total(n):
        return n and n + total(n - 1)

    total(2)
    new, attribute = through_wire([total, functools.cached_property(lambda self: 5)])
    assert new.cache_info()[2:] == (7, 0)
    assert (new(3), new.cache_info().currsize, attribute.func(None)) == (6, 4, 5)


def test_a_method_keeps_its_function(no_cloudpickle):
    chain = collections.ChainMap({"a": 1})
    usual, inherited, attached = through_wire(
        [chain.get, super(collections.ChainMap, chain).get, types.MethodType(frame, b"x")]
    )
    assert (usual.__func__, usual("a")) == (collections.ChainMap.get, 1)
    assert (inherited.__func__, inherited("a")) == (collections.abc.Mapping.get, 1)
    assert attached() == frame(b"x")


@pytest.mark.parametrize("method", [core.NumbersDict.constant_like, collections.UserDict.fromkeys])
def test_the_function_under_a_classmethod_goes_by_name(method, no_cloudpickle):
    assert through_wire(method.__func__) is method.__func__
    assert core.deepcopy(method.__func__) is method.__func__


def test_it_does_so_beside_code_that_goes_by_value(cloudpickle):
    method = core.NumbersDict.constant_like
    function, bound, _ = through_wire([method.__func__, method, lambda: 0])
    assert function is method.__func__
    assert bound == method


def test_the_classmethods_of_a_script_go_by_value(cloudpickle, run_python):
    source = """
        from utilspace.core import serialize_object
        class Job:
            @classmethod
            def name(cls):
                return cls.__name__
        print(serialize_object([Job.name.__func__, Job]).hex())
    """
    function, job = deserialize_object(bytes.fromhex(run_python(source)))
    assert function(int) == "int"
    assert job.name() == "Job"


def test_returnns_classes_load_as_ours_where_it_is_not_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "returnn", None)
    assert deserialize_object(frame(b"creturnn.util.basic\nStats\n.")) is core.Stats


@pytest.mark.parametrize("attribute", ["_dynamic_function_reduce", "globals_ref"])
def test_a_cloudpickle_that_has_changed(cloudpickle, monkeypatch, attribute):
    class Pickler(pickle.Pickler):
        def reducer_override(self, obj):
            if obj is function:
                return int, ("7",)
            return NotImplemented

    namespace = {}
    custom_exec("f = lambda: 0", "config", namespace, namespace)
    function = namespace["f"]
    monkeypatch.setattr(cloudpickle, "Pickler", Pickler)
    if attribute == "globals_ref":
        with pytest.raises(pickle.PicklingError, match=r"has changed its Pickler\.globals_ref"):
            serialize_object(function)
    else:
        Pickler.globals_ref = {}
        assert through_wire(function) == 7
