"""Checks against a trusted function."""

import numpy as np
import pytest

from utilspace.autograd import check_gradients

X = np.array([[0.3, -1.2, 0.8], [1.5, 0.4, -0.6]])
# The smallest error that must fail.
ERRORS = {"bfloat16": 0.03, "float16": 0.004, "float32": 3e-4, "float64": 1e-6}


def scaled_gradient(torch, factor):
    class Op(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, g: g * factor)

    return Op.apply


def kernels(torch):
    """Return pairs of a function, step by step in its own dtype, and torch's fused version."""
    nn = torch.nn.functional

    def softmax(x):
        powers = (x - x.amax(-1, keepdim=True).detach()).exp()
        return powers / powers.sum(-1, keepdim=True)

    def layer_norm(x):
        centred = x - x.mean(-1, keepdim=True)
        return centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt()

    return {
        "layer norm": (layer_norm, lambda x: nn.layer_norm(x, x.shape[-1:])),
        "attention": (
            lambda x: softmax(x[0] @ x[1].T / 8) @ x[2],
            lambda x: nn.scaled_dot_product_attention(*x[:, None, None])[0, 0],
        ),
    }


@pytest.mark.parametrize("dtype, error", ERRORS.items())
@pytest.mark.parametrize("name", ["layer norm", "attention"])
def test_torch_kernels_get_a_tolerance_for_their_dtype(torch, name, dtype, error):
    torch.manual_seed(0)
    x = torch.randn(3, 32, 64).to(getattr(torch, dtype))
    for kernel, reference in kernels(torch)[name], kernels(torch)[name][::-1]:
        report = check_gradients(kernel, x, reference=reference)
        assert report, str(report)
        wrong = scaled_gradient(torch, 1 + error)
        report = check_gradients(lambda t, f=kernel, g=wrong: f(g(t)), x, reference=reference)
        assert "the backward pass disagrees with the reference" in report.reason


def test_f_gets_its_own_dtypes_and_the_reference_also_float64(kind):
    seen = {"f": set(), "reference": set()}

    def square(name):
        return kind.op(lambda x: seen[name].add(x.dtype.name) or x * x, lambda x, gy: 2 * x * gy)

    x = kind.tensor(X.astype(np.float16))
    report = check_gradients(square("f"), x, reference=square("reference"))
    assert report.notes == ("compared with the reference, at rtol=0.0039",)
    assert seen == {"f": {"float16"}, "reference": {"float16", "float64"}}


def test_values_and_single_elements_are_compared(kind):
    x, off = kind.tensor(X.astype(np.float16)), np.where(X == 0.4, 1.05, 1).astype(np.float16)
    wrong_value = kind.op(lambda x: x * x * off, lambda x, gy: 2 * x * gy)
    report = check_gradients(wrong_value, x, reference=lambda t: t * t)
    assert "value of f" in report.reason and (report.index, report.output_index) == (None, (1, 1))
    wrong_gradient = kind.op(np.square, lambda x, gy: 2 * x * gy * off)
    report = check_gradients(wrong_gradient, x, reference=lambda t: t * t)
    assert (report.index, report.output_index) == ((1, 1), None)
    report = check_gradients(wrong_gradient, x, reference=lambda t: t * t, exhaustive=True)
    assert (report.index, report.output_index) == ((1, 1), (1, 1))
    assert (report.analytic, report.numerical) == pytest.approx((0.84, 0.8), rel=1e-3)


def test_a_numpy_reference_is_differentiated_numerically():
    def relu(x):
        return np.maximum(x, 0)

    for dtype in np.float16, np.float64:
        x = np.array([-1, 0, 0.5, 3], dtype)
        assert check_gradients(relu, x, vjp=lambda x, gy: (x > 0) * gy, reference=relu)
        assert check_gradients(np.exp, x, vjp=lambda x, gy: np.exp(x) * gy, reference=np.exp)
        assert not check_gradients(relu, x, vjp=lambda x, gy: 0 * gy, reference=relu)


def test_torch_reference_without_a_backward_pass_does_not_confirm_zeros(torch):
    def sin(x):
        return np.sin(x.detach().numpy())

    x = torch.tensor(X, dtype=torch.float16)
    assert check_gradients(torch.sin, x, reference=sin, forward=True)
    assert not check_gradients(lambda t: t.detach().sin(), x, reference=sin)


def test_given_tolerances_are_kept_even_if_they_equal_the_defaults():
    def check(**tolerances):
        x = X.astype(np.float16)
        return check_gradients(
            np.exp, x, vjp=lambda x, gy: np.exp(x) * gy, reference=np.exp, **tolerances
        )

    assert check() and check(rtol=0, atol=0.01) and not check(rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_size_of_the_gradients_does_not_matter(torch, scale):
    x, wrong = torch.tensor(X).float(), scaled_gradient(torch, 1.01)
    assert check_gradients(lambda t: t * scale * t, x, reference=lambda t: t * t * scale)
    assert not check_gradients(lambda t: wrong(t) * scale, x, reference=lambda t: t * scale)


@pytest.mark.parametrize("fill", [-np.inf, -1e9])
def test_torch_masked_logits_excuse_nothing(torch, fill):
    x = torch.tensor(X, dtype=torch.bfloat16)

    def masked(t):
        return t.masked_fill(x < 0, fill)

    assert check_gradients(masked, x, reference=masked)
    assert not check_gradients(lambda t: masked(t + 0.3), x, reference=masked)
    assert not check_gradients(lambda t: t.masked_fill(x < 0.35, fill), x, reference=masked)


def test_torch_half_precision_inside_f_sets_the_tolerance(torch):
    def f(x):
        with torch.autocast("cpu", torch.bfloat16):
            return (x @ x.T).float()

    x, wrong = torch.tensor(X).float(), scaled_gradient(torch, 1.1)
    assert check_gradients(f, x, reference=lambda t: t @ t.T)
    assert not check_gradients(lambda t: f(wrong(t)), x, reference=lambda t: t @ t.T)


def test_torch_reference_may_run_in_one_dtype_only(torch):
    x = torch.tensor(X).float()
    for w in x.T.clone(), x.T.double():
        assert check_gradients(lambda t: t @ x.T, x, reference=lambda t, w=w: t @ w)


def test_second_order_against_a_reference(kind):
    def no_curvature(a):
        fixed = kind.detach(a)
        return fixed * a * 2.0 + fixed * fixed * -1.0

    x = kind.tensor(X)
    assert check_gradients(lambda a: a * a, x, reference=lambda a: a * a * 1.0, order=2).order == 2
    report = check_gradients(no_curvature, x, reference=lambda a: a * a, order=2)
    assert not report and report.order == 2


def test_jax_kernel_in_bfloat16(jax):
    x = jax.numpy.asarray(X, "bfloat16")

    def silu(t, leak=0):
        return t / (1 + jax.numpy.exp(-t)) + leak * (t - jax.lax.stop_gradient(t))

    assert check_gradients(jax.jit(silu), x, reference=jax.nn.silu, forward=True)
    assert not check_gradients(jax.jit(lambda t: silu(t, 0.05)), x, reference=jax.nn.silu)


def test_jax_kernel_in_float8(jax):
    x = jax.numpy.asarray(X, "float8_e4m3fn")
    assert check_gradients(lambda t: 2 * t, x, reference=lambda t: t + t)
    assert not check_gradients(lambda t: t + jax.lax.stop_gradient(t), x, reference=lambda t: t + t)


def test_outputs_are_matched_by_path(tiny):
    def f(t):
        return {"a": t * t, "b": t}

    x = tiny.tensor(X)
    assert check_gradients(f, x, reference=lambda t: {"b": t, "a": t * t})
    with pytest.raises(ValueError, match=r"reference to return a of shape \(2, 3\), b of"):
        check_gradients(f, x, reference=lambda t: t * t)
    with pytest.raises(ZeroDivisionError) as caught:
        check_gradients(f, x, reference=lambda t: 1 / 0)
    assert "reference" in caught.value.__notes__[0]


def test_nan_never_agrees():
    assert not check_gradients(np.sqrt, X, vjp=lambda x, gy: gy, reference=np.sqrt)
    assert not check_gradients(
        np.abs, X, vjp=lambda x, gy: np.sign(x) * gy, reference=lambda x: np.sqrt(x) ** 2
    )
    assert not check_gradients(np.sin, X, vjp=lambda x, gy: gy * np.nan, reference=np.sin)
