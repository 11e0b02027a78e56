"""Totals of NumPy, torch and JAX arrays in a NumbersDict."""

import operator as op

import numpy as np
import pytest

from utilspace.core import NumbersDict


@pytest.fixture(params=["numpy", "torch", "jax.numpy"])
def array(request):
    """Make an array of one backend from values and the name of a dtype."""
    xp = pytest.importorskip(request.param)

    def make(values, dtype):
        if dtype == "bool" and xp is np:
            dtype = "bool_"
        home = xp if hasattr(xp, dtype) else pytest.importorskip("ml_dtypes")
        return xp.asarray(values, dtype=getattr(home, dtype))

    return make


def apply(operator, a, b):
    return operator(NumbersDict({"n": a}), NumbersDict({"n": b}))["n"]


@pytest.mark.parametrize(
    ("dtype", "value", "count"),
    [
        ("bfloat16", 2, 300),
        ("float16", 30_000, 3),
        ("float8_e4m3fn", 2, 30),
        ("bool", True, 3),
        ("int8", -100, 3),
        ("uint8", 200, 3),
        ("int32", 2**30, 5),
    ],
)
@pytest.mark.parametrize("shape", [(), (2,)])
def test_totals_neither_stall_nor_wrap(array, dtype, value, count, shape):
    term = {"n": array(np.full(shape, value).tolist(), dtype)}
    up, down = NumbersDict(), NumbersDict(term)
    for _ in range(count):
        up += term
        down -= term
    assert np.all(np.asarray(up["n"]) == count * value)
    assert np.all(np.asarray(down["n"]) == (1 - count) * value)
    assert (
        f"{NumbersDict(up['n'].sum()):.0f}" == f"NumbersDict({count * value * np.prod(shape):.0f})"
    )


def test_plain_numbers_and_broadcast_values_widen_too(array):
    numbers = NumbersDict(numbers_dict={"n": array(1, "uint8")}, broadcast_value=array(2, "uint8"))
    assert list(map(int, (numbers + 255).values())) == [256, 257]
    assert list(map(int, (0 - numbers).values())) == [-1, -2]


def test_products_keep_their_dtype(array):
    half = array([3], "float16")
    assert apply(op.mul, half, half).dtype == half.dtype


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (np.float32([0.1]), np.int8([1])),
        (np.uint64([2**63 + 1]), np.uint32([1])),
        (np.float64([0.1]), np.float16([0.1])),
        (np.array([2**70], object), np.int8([1])),
    ],
)
def test_sums_that_were_wide_enough_stay_as_they_were(a, b):
    np.testing.assert_array_equal(apply(op.add, a, b), a + b, strict=True)


def test_torch_reads_no_values_and_keeps_the_gradient():
    torch = pytest.importorskip("torch")
    calls = set()

    class Spy(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.add(function.__name__)
            return function(*args, **(kwargs or {}))

    for narrow, wide in (torch.int32, torch.int64), (torch.bfloat16, torch.float32):
        ones = torch.ones(2, dtype=narrow)
        with Spy():
            assert apply(op.add, ones, ones).dtype == wide
    assert calls == {"__get__", "to", "add"}
    loss = torch.ones((), dtype=torch.bfloat16, requires_grad=True)
    apply(op.add, loss, loss).backward()
    assert loss.grad == 2


@pytest.mark.gpu("torch")
@pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")
def test_torch_does_not_wait_for_the_gpu(gpu):
    torch = pytest.importorskip("torch")
    count = torch.ones((), dtype=torch.int32, device=gpu)
    getattr(torch, gpu).set_sync_debug_mode("error")
    try:
        total = apply(op.add, count, count)
    finally:
        getattr(torch, gpu).set_sync_debug_mode("default")
    assert (total.device.type, total.item()) == (gpu, 2)


def test_a_jax_total_leaves_jax_only_when_it_must():
    jnp = pytest.importorskip("jax.numpy")
    most = jnp.int32(2**31 - 1)
    assert isinstance(apply(op.add, most - 1, jnp.int32(1)), jnp.ndarray)
    assert apply(op.add, most, 1) == 2**31
    assert apply(op.add, 2**40, most) == 2**40 + 2**31 - 1
    assert apply(op.sub, jnp.uint32(1), jnp.uint32(2)) == -1
    tokens = apply(op.add, most, most)
    assert isinstance(tokens, np.float64)
    assert apply(op.truediv, jnp.float32(2**33), tokens) == 2
    assert apply(op.floordiv, tokens, jnp.int32(2)) == 2**31 - 1


def test_jax_traces_through():
    jax = pytest.importorskip("jax")
    jnp = jax.numpy

    def double(x):
        return apply(op.add, x, x)

    assert jax.jit(double)(jnp.uint8(200)) == 400
    assert jax.vmap(double)(jnp.arange(2)).tolist() == [0, 2]
    assert jax.jit(double)(jnp.bfloat16(1)).dtype == jnp.float32
    assert jax.grad(double)(jnp.float16(1)) == 2
    count = jnp.int32(3)
    assert jax.jit(lambda: double(count))() == 6


def test_jax_may_forbid_implicit_promotion_and_transfers():
    jax = pytest.importorskip("jax")
    one = jax.numpy.int32(1)
    with jax.numpy_dtype_promotion("strict"), jax.transfer_guard("disallow"):
        total = apply(op.add, one, one)
    assert total == 2


def test_a_syna_tensor_is_widened_and_keeps_its_gradient():
    syna = pytest.importorskip("syna")
    loss = syna.tensor(np.float16(60_000), requires_grad=True)
    total = apply(op.add, loss, loss)
    total.backward()
    assert (total.data, loss.grad.data) == (120_000, 2)


def test_jax_with_x64_stays_in_jax():
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    try:
        total = apply(op.add, jax.numpy.int32(2**31 - 1), jax.numpy.int32(1))
        assert isinstance(total, jax.Array) and total == 2**31
    finally:
        jax.config.update("jax_enable_x64", False)


def test_python_bools_and_numpy_sums_count_as_numbers(array):
    most = array(255, "uint8")
    assert int(apply(op.sub, most, True)) == 254
    assert int(apply(op.sub, True, most)) == -254
    count = np.uint8([200, 100]).sum(dtype=np.uint64)
    assert int(apply(op.add, most, count)) == 555
    assert int(apply(op.sub, most, count)) == -45


def test_uint64_turns_signed_only_where_it_must_and_can():
    assert apply(op.sub, np.uint64(1), np.uint64(3)) == -2
    assert apply(op.add, np.uint64(1), -3) == -2
    assert int(apply(op.add, np.uint64(2**60), np.int8(1))) == 2**60 + 1
    assert apply(op.add, np.uint64(1), np.uint8(3)).dtype == np.uint64
    assert int(apply(op.sub, np.uint64(2**64 - 1), np.uint64(1))) == 2**64 - 2


@pytest.mark.parametrize(("dtype", "value"), [("uint8", 5), ("int8", -128), ("float16", 2)])
def test_negation_does_not_wrap(array, dtype, value):
    assert int((-NumbersDict({"n": array(value, dtype)}))["n"]) == -value


def test_a_total_that_left_jax_compares_with_one_that_did_not():
    jnp = pytest.importorskip("jax.numpy")
    large, small = NumbersDict({"n": np.int64(2**32 + 1)}), NumbersDict({"n": jnp.int32(5)})
    assert int(NumbersDict.max([large, small])["n"]) == 2**32 + 1
    assert int(NumbersDict.min([large, small])["n"]) == 5
    assert not small.any_compare(large, op.gt)
    assert large != NumbersDict({"n": jnp.int32(1)})
    both = NumbersDict({"a": large["n"], "b": small["n"]})
    assert (int(both.min_value()), int(both.max_value())) == (5, 2**32 + 1)


@pytest.mark.parametrize("add", [op.iadd, NumbersDict.update])
@pytest.mark.parametrize("count", ["jax.numpy", "numpy"])
def test_a_jax_mean_over_billions_of_tokens_is_right(add, count):
    jnp, xp = pytest.importorskip("jax.numpy"), pytest.importorskip(count)
    total = NumbersDict()
    for _ in range(5):
        add(total, {"loss": jnp.float32(2e9), "tokens": xp.int32(10**9 + 1)})
    assert int(total["tokens"]) == 5 * 10**9 + 5
    assert float(total["loss"] / total["tokens"]) == pytest.approx(2)


def test_update_lets_jax_divide_by_billions_of_python_tokens():
    jnp = pytest.importorskip("jax.numpy")
    total, batch = NumbersDict(), {"loss": jnp.float32(2e9), "tokens": 10**9 + 1, "steps": 1}
    for _ in range(5):
        total.update(batch)
    assert float(total["loss"] / total["tokens"]) == pytest.approx(2)
    assert total["tokens"] == 5 * 10**9 + 5 and type(total["steps"]) is int
    assert type((NumbersDict(batch) * 5)["tokens"]) is int  # as in RETURNN


def test_a_count_beyond_float64_stays_exact_beside_jax():
    jnp = pytest.importorskip("jax.numpy")
    assert apply(op.add, np.int64(2**60), jnp.int32(1)) == 2**60 + 1


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
def test_update_sums_in_double_precision(array, dtype):
    big, one = array([2**30], dtype), array(1, dtype)
    total = NumbersDict({"n": big})
    total.update({"n": one})
    if type(big).__module__.startswith("jax"):  # which has no float64 without x64
        assert total["n"].dtype.name in ("float32", "complex64")
    else:
        assert total["n"].tolist() == [2**30 + 1]


def test_update_sums_in_float64_in_jax_with_x64():
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    try:
        total = NumbersDict({"n": jax.numpy.float32(2**30)})
        total.update({"n": jax.numpy.float32(1)})
        assert isinstance(total["n"], jax.Array) and total["n"].item() == 2**30 + 1
    finally:
        jax.config.update("jax_enable_x64", False)


def test_update_keeps_no_graph_of_torch():
    torch = pytest.importorskip("torch")
    loss = torch.ones((), requires_grad=True) * 2
    total = NumbersDict({"early": loss})
    total.update({"loss": loss})
    assert [(value.item(), value.grad_fn) for value in total.values()] == [(2, None)] * 2


def test_update_keeps_no_graph_of_syna():
    syna = pytest.importorskip("syna")
    total = NumbersDict()
    total.update({"loss": syna.tensor(np.float32(2), requires_grad=True) * 2})
    assert repr(total["loss"]) == repr(np.float64(4))
