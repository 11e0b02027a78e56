"""Complex numbers and forward mode, alone and together."""

import numpy as np
import pytest

from utilspace.autograd import check_gradients, gradient_check

X = np.array([[0.3, -1.2, 0.8], [1.5, 0.4, -0.6]])
Z = X + 1j * X[::-1]


def test_numpy_takes_the_convention_of_torch():
    def right(z, gy):
        return np.conj(2 * z) * gy

    assert check_gradients(np.square, Z, vjp=right).checked == ((0, "<root>", 6),)
    assert check_gradients(np.square, 1 + 2j, vjp=right, exhaustive=True)
    assert check_gradients(np.square, Z.T.astype(np.complex64), vjp=right, reference=np.square)
    assert not check_gradients(np.square, Z, vjp=lambda z, gy: 2 * z * gy)
    assert check_gradients(np.abs, Z, vjp=lambda z, gy: z / abs(z) * gy)
    assert check_gradients(np.real, Z, vjp=lambda z, gy: gy)
    assert check_gradients(lambda x: 1j * x, X, vjp=lambda x, gy: gy.imag)


def test_the_report_names_the_part():
    report = check_gradients(np.positive, Z, vjp=lambda z, gy: gy + 1j * gy.real * (X == 0.8))
    assert (report.index, report.part, report.output_part) == ((0, 2), "imaginary", "real")
    assert "input:     0, index (0, 2), imaginary part" in str(report)


def test_each_framework_has_its_own_convention(kind, request):
    conjugated = kind.op(np.square, lambda z, gy: np.conj(2 * z) * gy)
    plain = kind.op(np.square, lambda z, gy: 2 * z * gy)
    is_jax = request.node.name.endswith("[jax]")
    assert gradient_check(plain, kind.tensor(Z)) is is_jax
    assert gradient_check(conjugated, kind.tensor(Z)) is not is_jax


@pytest.mark.parametrize("with_reference", [False, True])
@pytest.mark.parametrize("namespace", ["torch", "jax.numpy"])
def test_mixed_real_and_complex_in_every_mode(namespace, with_reference):
    xp = pytest.importorskip(namespace)

    def f(z, x, constant):
        return z * z.conj() * x * constant, z.imag * x

    inputs = xp.asarray(Z.astype("c8")), xp.asarray(X.astype("f")), xp.asarray(Z.astype("c8"))
    if namespace == "jax.numpy":
        f = pytest.importorskip("jax").jit(f)  # which compiles less than one operation at a time
    options = {"reference": f} if with_reference else {}
    report = check_gradients(f, *inputs, wrt=[0, 1], forward=True, order=2, **options)
    assert report and "forward mode was checked too" in report.notes


def jvp_op(torch, f, jvp):
    class Op(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.x = x.detach()
            return f(x)

        @staticmethod
        def backward(ctx, g):
            return torch.autograd.functional.vjp(f, ctx.x, g)[1]

    if jvp is not None:
        Op.jvp = staticmethod(lambda ctx, tangent: jvp(ctx.x, tangent))
    return Op.apply


@pytest.mark.parametrize("options", [{}, {"exhaustive": True}, {"reference": lambda x: x * x}])
@pytest.mark.parametrize(
    "x, jvp, right",
    [
        (X, lambda x, t: 2 * x * t, True),
        (X, lambda x, t: 2 * x * t * (1 + 0.01 * (x == 0.4)), False),
        (X, lambda x, t: 2 * x, False),
        (X, lambda x, t: 2 * x * t.abs(), False),
        (X, lambda x, t: 2 * x * t + t.prod(), False),
        (X, lambda x, t: 2 * x * t * np.nan, False),
        (Z, lambda z, t: 2 * z * t, True),
        (Z, lambda z, t: 2 * z.conj() * t, False),
    ],
)
def test_torch_forward_rules(torch, x, jvp, right, options):
    op = jvp_op(torch, torch.square, jvp)
    assert check_gradients(op, torch.tensor(x), **options)
    report = check_gradients(op, torch.tensor(x), forward=True, **options)
    assert bool(report) is right and (right or "forward mode" in report.reason)


def test_torch_forward_fault_is_located(torch):
    op = jvp_op(torch, torch.square, lambda x, t: 2 * x * t * (1 + 0.01 * (x == 0.4)))
    report = check_gradients(op, torch.tensor(X), forward=True)
    assert (report.index, report.output_index) == ((1, 1), (1, 1))
    assert (report.analytic, report.numerical) == pytest.approx((0.808, 0.8))


def test_torch_modes_may_pick_different_subgradients(torch):
    op = jvp_op(torch, torch.relu, lambda x, t: (x >= 0) * t)
    assert check_gradients(op, torch.arange(-2.0, 3), forward=True)


def test_torch_operation_without_a_forward_rule(torch):
    with pytest.raises(ValueError, match="needs a jvp rule"):
        check_gradients(jvp_op(torch, torch.sin, None), torch.ones(2), forward=True)


def test_jax_operation_without_a_forward_rule(jax):
    op = jax.custom_vjp(lambda x: 2 * x)
    op.defvjp(lambda x: (2 * x, None), lambda _, gy: (2 * gy,))
    with pytest.raises(ValueError, match="needs a jvp rule"):
        check_gradients(op, jax.numpy.ones(2), forward=True)


def test_syna_style_tensors_have_no_forward_mode(tiny):
    with pytest.raises(ValueError, match="torch tensors or JAX arrays"):
        check_gradients(lambda x: x, tiny.tensor(X), forward=True)
