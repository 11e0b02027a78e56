"""The verdict does not depend on how large a gradient is, alone or beside others."""

import math

import numpy as np
import pytest

from utilspace.autograd import check_gradients, gradient_check

A, B = np.random.default_rng(0).uniform(0.3, 1.3, (2, 6))
WRONG_FACTORS = [-1, 0, 1.01]


def verdict(f, *inputs, **options):
    try:
        return "pass" if check_gradients(f, *inputs, **options) else "fail"
    except TypeError as error:
        assert "reference=fn" in str(error)
        return "refuse"


def softmax(z):
    powers = np.exp(z - z.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize("exhaustive", [False, True])
@pytest.mark.parametrize("reduce", [np.sum, np.positive])
@pytest.mark.parametrize("scale", [1e-200, 1e-30, 1e-12, 1e-6, 1e9])
def test_any_scale(scale, reduce, exhaustive):
    def check(factor):
        return verdict(
            lambda x: scale * reduce(np.sin(x)),
            A,
            vjp=lambda x, gy: factor * scale * gy * np.cos(x),
            exhaustive=exhaustive,
        )

    assert check(1) == "pass"
    assert {check(factor) for factor in [*WRONG_FACTORS, 1.0003]} == {"fail"}


@pytest.mark.parametrize("factor", [1, *WRONG_FACTORS])
def test_gradient_check_follows_the_size_unless_atol_is_given(kind, factor):
    f = kind.op(lambda x: 1e-9 * np.sin(x), lambda x, gy: factor * 1e-9 * gy * np.cos(x))
    assert gradient_check(f, kind.tensor(A)) is (factor == 1)
    assert gradient_check(f, kind.tensor(A), atol=1e-5)
    assert check_gradients(f, kind.tensor(A), atol=1e-5)


@pytest.mark.parametrize("rows, classes, spread", [(2048, 100, 1), (4, 50_000, 1), (512, 200, 6)])
def test_cross_entropy_that_forgets_its_label_smoothing(rows, classes, spread):
    rng = np.random.default_rng(0)
    logits, hot = spread * rng.normal(size=(rows, classes)), np.zeros((rows, classes))
    hot[np.arange(rows), rng.integers(classes, size=rows)] = 1
    smooth, calls = 0.9 * hot + 0.1 / classes, []

    def loss(z):
        calls.append(None)
        return -(smooth * np.log(softmax(z))).sum() / rows

    def check(targets):
        return verdict(loss, logits, vjp=lambda z, gy: gy * (softmax(z) - targets) / rows)

    assert check(smooth) == "pass" and len(calls) < 20
    assert check(hot) == check(0.9 * hot) == "fail"


@pytest.mark.parametrize("factor", [1, *WRONG_FACTORS])
@pytest.mark.parametrize("weight", [1e-4, 1e-8, 1e-10])
def test_a_small_input_beside_a_large_one(weight, factor):
    report = check_gradients(
        lambda a, b: (a**2).sum() + weight * np.sin(b).sum(),
        A,
        B,
        vjp=lambda a, b, gy: (2 * a * gy, factor * weight * np.cos(b) * gy),
    )
    assert report.input == (None if factor == 1 else 1)


@pytest.mark.parametrize("options", [{}, {"reference": True}])
@pytest.mark.parametrize("factor", [1, *WRONG_FACTORS])
def test_a_small_output_beside_a_large_one(kind, factor, options):
    def model(factor):
        tiny = kind.op(lambda x: 1e-9 * np.sin(x), lambda x, gy: factor * 1e-9 * gy * np.cos(x))
        return lambda x: {"logits": x * x, "penalty": tiny(x)}

    options = {name: model(1) for name in options}
    assert bool(check_gradients(model(factor), kind.tensor(A), **options)) is (factor == 1)


def test_outputs_whose_gradients_do_not_add_up():
    report = check_gradients(lambda x: (x, x), A, vjp=lambda x, gy: gy[0] + gy[1] + gy[0] * gy[1])
    assert "not linear" in report.reason


@pytest.mark.parametrize("reduce", [np.sum, np.positive])
@pytest.mark.parametrize("index", range(6))
def test_the_sign_of_a_small_element_beside_large_ones(index, reduce):
    weights = np.logspace(0, -9, 6)
    signs = np.where(np.arange(6) == index, -1, 1)
    report = check_gradients(
        lambda x: reduce(weights * x**2), A, vjp=lambda x, gy: signs * 2 * weights * x * gy
    )
    assert report.index == (index,)


def test_a_backward_pass_with_rounded_constants_passes():
    erf = np.vectorize(math.erf)

    def vjp(x, gy):
        return gy * ((1 + erf(x / 1.41421)) / 2 + x * 0.398942 * np.exp(-x * x / 2))

    x = np.random.default_rng(0).normal(size=2000)
    assert check_gradients(lambda x: x * (1 + erf(x / 2**0.5)) / 2, x, vjp=vjp)


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_true_zeros_pass(torch, scale):
    nn, x = torch.nn.functional, torch.tensor(np.outer(A, B) + np.eye(6))
    best = torch.linalg.lstsq(x[:, :3], x[:, 3:]).solution
    for f, point in [
        (lambda x: x.softmax(1).sum(1), x),
        (lambda x: x.softmax(1).sum() - 6, x),
        (lambda x: nn.layer_norm(x, [6]).sum(), x),
        (lambda x: nn.layer_norm(x.float(), [6]).sum(), x),
        (lambda w: (x[:, :3] @ w - x[:, 3:]).square().sum(), best),
        (lambda v: (v - x).pow(3).sum(), x),
        (lambda x: (100 + x).tanh(), x),
        (lambda x: 1 - (-x).exp(), 40 + x),
    ]:
        report = check_gradients(lambda t, f=f: scale * f(t), point)
        assert report, str(report)


@pytest.mark.parametrize("forward_dtype", ["d", "f"])
def test_a_true_zero_from_a_backward_pass_in_float32(forward_dtype):
    def f(x, shift):
        return softmax((x + shift).astype(forward_dtype)).astype("d")

    def vjp(x, shift, gy):
        p, gy = softmax((x + shift).astype("f")), gy.astype("f")
        gx = p * (gy - (p * gy).sum())
        return gx, gx.sum()

    assert check_gradients(f, A, 0.5, vjp=vjp)


def test_a_tiny_gradient_where_none_belongs_fails():
    assert not check_gradients(
        lambda a, b: a @ a, A, B, vjp=lambda a, b, gy: (2 * a * gy, 1e-9 * b * gy)
    )


@pytest.mark.parametrize("widen", [np.asarray, float])
@pytest.mark.parametrize("offset, right", [(0, "pass"), (1e3, "pass"), (1e6, "refuse")])
def test_float32_outputs_pass_no_error_of_one_percent(offset, right, widen):
    def check(factor):
        return verdict(
            lambda x: widen(np.float32(offset) + np.float32(np.sin(x).sum())),
            A,
            vjp=lambda x, gy: factor * gy * np.cos(x),
        )

    assert check(1) == right
    assert "pass" not in map(check, [*WRONG_FACTORS, 1.05])


@pytest.mark.parametrize("dtype, weight", [("f", 1e-6), ("f", 1e-9), ("d", 1e-13), ("d", 1e-20)])
def test_an_input_that_rounding_drowns_is_named(dtype, weight):
    def check(**options):
        return check_gradients(
            lambda a, b: ((a**2).sum() + weight * np.sin(b).sum()).astype(dtype),
            A,
            B,
            vjp=lambda a, b, gy: (2 * a * gy, weight * np.cos(b) * gy),
            **options,
        )

    with pytest.raises(TypeError, match=r"with input 1 that rounding hides"):
        check()
    assert check(wrt=[0]) and check(atol=1e-4)


def test_a_numpy_reference_that_rounding_drowns_is_refused():
    def f(x):
        return np.sin(x) + 1e12

    with pytest.raises(TypeError, match="rounding hides"):
        check_gradients(f, A, vjp=lambda x, gy: 0 * gy, reference=f)


@pytest.mark.parametrize("factor", [1, 0, 1.01])
def test_masked_outputs_neither_drown_nor_excuse_the_others(factor):
    report = check_gradients(
        lambda x: np.where(B > 0.9, 1e-8 * np.sin(x), -1e30),
        A,
        vjp=lambda x, gy: factor * 1e-8 * (B > 0.9) * np.cos(x) * gy,
    )
    assert bool(report) is (factor == 1)


def test_a_tiny_backward_pass_must_be_repeatable():
    rng = np.random.default_rng(0)
    report = check_gradients(lambda x: 1e-9 * x, A, vjp=lambda x, gy: 1e-9 * gy * rng.random(6))
    assert "runs again" in report.reason


def test_jax_tiny_rules_are_checked_in_every_mode(jax):
    def check(slope=1, shift=0):
        f = jax.custom_jvp(lambda x: 1e-9 * x**2)
        f.defjvp(lambda xs, ts: (1e-9 * (xs[0] ** 2 + shift), slope * 2e-9 * xs[0] * ts[0]))
        return check_gradients(f, jax.numpy.asarray(A), forward=True, order=2)

    assert check() and not check(slope=1.01) and "wrong primal" in check(shift=1).reason


def test_torch_tiny_forward_mode(torch):
    class Tiny(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 1e-9 * x)
        backward = staticmethod(lambda ctx, g: 1e-9 * g)
        jvp = staticmethod(lambda ctx, t: -1e-9 * t)

    assert "forward mode" in check_gradients(Tiny.apply, torch.tensor(A), forward=True).reason


def test_torch_small_gradients_of_a_deep_relu_network_stay_cheap(torch):
    torch.manual_seed(0)
    nn, calls = torch.nn, []
    model = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(32, 32), nn.ReLU())))
    x, labels = torch.randn(512, 32).double(), torch.randint(32, [512])

    def loss(model, leak=0):
        calls.append(None)
        weight = model[0].weight
        value = nn.functional.cross_entropy(model(x), labels)
        return value + leak * (weight - weight.detach())[3, 4]

    assert check_gradients(loss, model) and len(calls) < 400
    assert check_gradients(lambda model: loss(model, 1e-6), model).index == (3, 4)
