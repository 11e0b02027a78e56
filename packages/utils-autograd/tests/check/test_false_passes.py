"""Backward passes that are wrong in ways which plain finite differences would not show."""

from types import SimpleNamespace

import numpy as np
import pytest

from utilspace.autograd import check_gradients, gradient_check, numerical_grad

X = np.array([[0.3, -1.2, 0.8], [1.5, 0.4, -0.6]])


def torch_op(torch, forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Op", (torch.autograd.Function,), methods).apply


# Closures


@pytest.mark.parametrize("factor, right", [(1, True), (-100, False), (1.01, False), (None, False)])
@pytest.mark.parametrize("also_an_argument", [False, True])
def test_torch_parameters_in_a_closure_are_checked(torch, factor, right, also_an_argument):
    op = torch_op(torch, lambda ctx, w: w.clone(), lambda ctx, g: factor and factor * g)
    w = torch.nn.Parameter(torch.tensor(X).T)
    address = w.data_ptr()

    def f(x, params):
        if also_an_argument:
            x = x + params[0]
        return x * op(w)

    report = check_gradients(f, torch.tensor(X.T + 1), [w], order=2)
    assert bool(report) is right and report.input in (None, 1)
    assert (w.data_ptr(), w.grad, w.tolist()) == (address, None, X.T.tolist())


@pytest.mark.parametrize("requires_grad", [False, True])
def test_torch_closure_outside_the_graph(torch, requires_grad):
    w = torch.tensor(X, requires_grad=requires_grad)
    assert check_gradients(lambda x, _: x * w.detach(), torch.tensor(X), w).input == 1
    assert check_gradients(lambda x, _: x * w, torch.tensor(X), w).checked[1] == (1, "<root>", 6)
    assert w.requires_grad is requires_grad


@pytest.mark.parametrize("factor, right", [(1, True), (1.01, False), (None, False)])
def test_torch_float32_parameters_in_a_closure_are_checked_in_float32(torch, factor, right):
    op = torch_op(torch, lambda ctx, w: w.clone(), lambda ctx, g: factor and factor * g)
    w, x = torch.nn.Parameter(torch.tensor(X).float()), torch.tensor(X.T).float()
    values = w.detach().clone()
    assert gradient_check(lambda _: (x @ op(w)).tanh(), w) is right
    report = check_gradients(lambda x, _: (x @ op(w)).tanh(), x, w)
    assert bool(report) is right and "in its own precision" in report.notes[0]
    assert torch.equal(w, values) and w.dtype == torch.float32 and w.grad is None


def test_torch_closure_behind_a_factor_of_zero(torch):
    down, up = torch.tensor(X, requires_grad=True), torch.zeros(3, 2).double().requires_grad_()
    assert check_gradients(lambda _: down @ up, [down, up])


def test_torch_input_may_also_serve_as_a_constant(torch):
    x = torch.tensor(X, dtype=torch.float32, requires_grad=True)
    assert check_gradients(lambda t: (t - 2 * x.detach()) ** 2, x)
    assert check_gradients(torch.mul, x, x, wrt=[0])


def test_torch_closures_that_cannot_be_followed_are_refused(torch):
    layer, x = torch.nn.Linear(3, 2), torch.ones(3)
    with pytest.raises(ValueError, match="functional_call"):
        numerical_grad(lambda _: layer(x), layer.weight)
    w = layer.double().weight
    with pytest.raises(ValueError, match="passed once"):
        check_gradients(lambda *_: w * w, w, w)
    with pytest.raises(ValueError, match="forward=True cannot reach"):
        check_gradients(lambda _: w * w, w, forward=True)


def test_torch_aliases_of_parameters_in_a_closure_are_refused(torch):
    layer, x = torch.nn.Linear(3, 2).double(), torch.tensor(X)
    for aliases in layer.state_dict(), layer.weight.T:
        with pytest.raises(ValueError, match="reads an alias"):
            check_gradients(lambda _, x: layer(x), aliases, x)


@pytest.mark.parametrize("options", [{}, {"reference": lambda w, x: 2 * x}])
def test_jax_input_in_a_closure_is_refused(jax, options):
    w, x = jax.numpy.full((2, 3), 2.0), jax.numpy.asarray(X)
    with pytest.raises(ValueError, match="ignores its argument for input 0"):
        check_gradients(jax.jit(lambda _, x: w * x), w, x, **options)
    assert check_gradients(lambda v, x: (v > 0) * w * x, w, x, **options)


# Rounding inside


def half(x):
    return x.astype(np.float16).astype(np.float64)


def truncated_to_bfloat16(x):
    bits = x.astype(np.float32).view(np.uint32) & np.uint32(0xFFFF0000)
    return bits.view(np.float32).astype(np.float64)


@pytest.mark.parametrize(
    "f, slope_of_a_tread",
    [
        (lambda x: np.sin(half(x)), 0),
        (lambda x: half(np.sin(x)) / 3, 0),
        (lambda x: np.sin(half(3.3 * x + 5)), 0),
        (lambda x: np.sin(truncated_to_bfloat16(x)), 0),
        (lambda x: x + np.sin(half(x)), 1),
        (lambda x: half(np.exp(x).sum()), 0),
        (lambda x: x + 0.01 * half(np.tanh(x)), 1),
        (lambda x: half(5 + np.sin(x)).mean(), 0),
        (lambda x: half(1500 + 100 * np.sin(x)), 0),
        (lambda x: truncated_to_bfloat16(200 + 30 * x), 0),
        (lambda x: (np.exp(x) + 1e5).astype("f").astype("d") - 1e5, 0),
    ],
)
def test_rounding_to_half_precision_does_not_excuse_a_zero_gradient(f, slope_of_a_tread):
    with pytest.raises(TypeError, match=r"rounds inside.* reference=fn"):
        check_gradients(f, X, vjp=lambda x, gy: slope_of_a_tread * gy * np.ones_like(x))


@pytest.mark.parametrize("share", [1, 0.1, 0.01])
@pytest.mark.parametrize("cast", [half, truncated_to_bfloat16])
def test_half_precision_branch_beside_a_curved_one(cast, share):
    with pytest.raises(TypeError, match="rounds inside"):
        check_gradients(lambda x: np.sin(x) + share * cast(x), X, vjp=lambda x, gy: np.cos(x) * gy)


@pytest.mark.parametrize("factor", [0, -1, 1.3])
@pytest.mark.parametrize("offset, dtype", [(1e5, "f"), (1e7, "f"), (1e14, "d")])
def test_slopes_that_drown_in_rounding_are_not_passed(offset, dtype, factor):
    def f(x):
        return (np.sin(3 * x) + offset).astype(dtype)

    with pytest.raises(TypeError, match=r"rounding hides its slopes.* reference=fn"):
        check_gradients(f, X, vjp=lambda x, gy: factor * 3 * np.cos(3 * x) * gy)


def test_rounding_to_half_precision_is_no_false_alarm(kind):
    for backward in lambda x, gy: 0 * gy, lambda x, gy: np.cos(x) * gy:
        with pytest.raises(TypeError, match="rounds inside"):
            gradient_check(kind.op(lambda x: np.sin(half(x)), backward), kind.tensor(X))


@pytest.mark.parametrize("x, offset", [(0.3, 0), (3000.1, 0), (3e7, 0), (X, 1e4)])
def test_rounding_to_float32_does_not_excuse_a_zero_gradient(x, offset):
    def f(x):
        return (x + offset).astype("f").astype("d")

    assert not check_gradients(f, x, vjp=lambda x, gy: 0 * gy)


def test_poles_and_remainders_are_not_taken_for_rounding():
    assert check_gradients(lambda x: x * x % 0.05, X + 0.01, vjp=lambda x, gy: 2 * x * gy)
    x = np.linspace(-40, -30, 7) + 0.1
    assert check_gradients(
        lambda x: np.tan(x * x), x, vjp=lambda x, gy: 2 * x * gy / np.cos(x * x) ** 2
    )


@pytest.mark.parametrize(
    "f",
    [
        np.floor,
        np.sign,
        lambda x: np.round(x, 2),
        lambda x: np.round(np.exp(x), 3),
        lambda x: np.round(127 * np.tanh(x)) / 127,
        lambda x: np.floor(256 * x) / 256,
        lambda x: np.floor(x + 300).sum(),
        lambda x: np.sin(np.round(100 * x)),
        lambda x: np.clip(np.round(32 * x), -127, 127) / 32,
        lambda x: np.digitize(x, np.tan(np.linspace(-1.3, 1.3, 100))) * 1.0,
        lambda x: (x > 0.25).mean(),
        lambda x: x.argmax(1) * 1.0,
    ],
)
def test_deliberate_steps_do_have_a_zero_gradient(f):
    x = np.random.default_rng(0).normal(size=(2, 30))
    assert check_gradients(f, x, vjp=lambda x, gy: None)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_torch_tells_a_cast_from_deliberate_rounding(torch, dtype):
    dtype, x = getattr(torch, dtype), torch.linspace(-1.01, 2.01, 200, dtype=torch.float64)
    for f in lambda t: t.to(dtype).sin().double(), lambda t: t.exp().sum().to(dtype).float():
        for g in f, lambda t, f=f: f(t.detach()) + 0 * t.sum():
            with pytest.raises(TypeError, match=r"rounds inside|rounding hides"):
                check_gradients(g, x)
    with pytest.raises(TypeError, match="rounds inside"):
        check_gradients(lambda t: t + 0.01 * t.detach().to(dtype), x)
    assert check_gradients(lambda t: (100 * t.tanh()).round().clamp(-50, 50), x)
    assert check_gradients(lambda t: t * t * torch.ones(1, dtype=dtype), x)


def test_jax_tells_a_cast_from_deliberate_rounding(jax):
    x = jax.numpy.asarray(X)

    def f(t):
        return t.sum().astype("bfloat16").astype(t.dtype)

    def reduced(t):
        return jax.lax.reduce_precision(jax.lax.stop_gradient(t), 5, 10)

    for g in f, lambda t: f(jax.lax.stop_gradient(t)), reduced:
        with pytest.raises(TypeError, match="rounds inside"):
            check_gradients(jax.jit(g), x)
    assert check_gradients(jax.jit(lambda t: (100 * jax.numpy.tanh(t)).round()), x)


# Memory layout


LAYOUTS = {
    "transposed": lambda x: x.T,
    "with gaps": lambda x: x[:, ::2],
    "rows with an offset": lambda x: x[1:, 1:],
    "broadcast": lambda x: x[:1].expand(2, 3),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("options", [{}, {"reference": lambda x: x * x}])
def test_torch_kernel_that_takes_its_input_for_contiguous(torch, layout, options):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    def careless(ctx, g):
        (x,) = ctx.saved_tensors
        memory = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage())
        return 2 * g * torch.cat([memory, 0 * memory])[: x.numel()].view(x.shape)

    x = layout(torch.tensor(X))
    assert check_gradients(torch_op(torch, forward, careless), torch.tensor(x.tolist()), **options)
    assert not check_gradients(torch_op(torch, forward, careless), x, **options)
    assert check_gradients(lambda t: t * t.flip(0).flip(0), x, forward=True, order=2, **options)


def test_torch_kernel_that_overlooks_a_lazy_conjugation(torch):
    def forward(ctx, z):
        ctx.save_for_backward(z)
        return z * z

    def careless(ctx, g):
        (z,) = ctx.saved_tensors
        return 2 * g * torch.empty(0, dtype=z.dtype).set_(z.untyped_storage()).conj()

    z = torch.tensor(X[0] + 1j)
    assert check_gradients(torch_op(torch, forward, careless), z)
    assert not check_gradients(torch_op(torch, forward, careless), z.conj())
    assert check_gradients(torch.square, z.conj(), forward=True, order=2)


def test_torch_constants_and_parameters_keep_their_strides(torch):
    model = torch.nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last)
    x, mask = torch.ones(1, 2, 2, 4)[..., ::2], torch.ones(2, 2).T
    strides = model.weight.stride(), x.stride(), mask.stride()

    def f(model, x, mask):
        assert (model.weight.stride(), x.stride(), mask.stride()) == strides
        return model(x.mul_(mask))

    assert check_gradients(f, model, x, mask, wrt=[0, 1])


@pytest.mark.parametrize("x", [X.T, X[::-1], X[:, ::2], np.broadcast_to(X[0], (2, 3))])
def test_arrays_keep_their_strides(tiny, x):
    def careless(x, gy):
        return 2 * x * gy * x.flags.c_contiguous

    def right(t, gy):
        assert t.strides == x.strides
        return 2 * t * gy

    assert check_gradients(np.square, x, vjp=right)
    assert not check_gradients(np.square, x, vjp=careless)
    assert gradient_check(tiny.op(np.square, right), tiny.tensor(x))
    assert gradient_check(tiny.op(np.square, right), x)


def test_torch_kernel_that_takes_its_upstream_gradient_for_contiguous(torch):
    careless = torch_op(
        torch, lambda ctx, x: 2 * x, lambda ctx, g: 2 * g.as_strided((2, 3), (3, 1))
    )
    assert "not contiguous" in check_gradients(careless, torch.tensor(X)).reason

    def strict(ctx, g):
        assert g.is_contiguous()
        return 2 * g

    assert check_gradients(torch_op(torch, lambda ctx, x: 2 * x, strict), torch.tensor(X))


# Another primal


@pytest.mark.parametrize("shift", [1, 1e-3, np.inf])
@pytest.mark.parametrize("options", [{}, {"reference": lambda x: 2 * x}])
def test_jax_rules_that_return_another_primal(jax, shift, options):
    shift = np.where(X == 0.8, shift, 0)
    reverse, forward = jax.custom_vjp(lambda x: 2 * x), jax.custom_jvp(lambda x: 2 * x)
    reverse.defvjp(lambda x: (2 * x + shift, None), lambda _, gy: (2 * gy,))
    forward.defjvp(lambda xs, ts: (2 * xs[0] + shift, 2 * ts[0]))
    for f in reverse, forward:
        report = check_gradients(f, jax.numpy.asarray(X), **options)
        assert "wrong primal" in report.reason and report.output_index == (0, 2)


def test_jax_rule_that_returns_zeros_is_not_taken_for_stop_gradient(jax):
    square, x = jax.custom_jvp(lambda x: x * x), jax.numpy.asarray(X)
    square.defjvp(lambda xs, ts: (xs[0] * xs[0], jax.numpy.zeros_like(ts[0])))
    assert check_gradients(lambda x: (square(x), 2 * x), x).output_path == "[0]"
    assert check_gradients(lambda x: (jax.lax.stop_gradient(square(x)), 2 * x), x)


def test_jax_function_with_its_own_randomness_is_not_blamed_on_a_rule(jax):
    rng = np.random.default_rng(0)
    assert (
        "different results" in check_gradients(lambda x: x + rng.normal(), jax.numpy.ones(2)).reason
    )


# Saved state


def test_backward_that_destroys_its_saved_state(kind):
    saved = []

    def forward(x):
        saved.append(np.exp(x))
        return np.exp(x)

    def overwrites(x, gy):
        saved[-1] *= gy
        return saved[-1].copy()

    assert "saved state" in check_gradients(kind.op(forward, overwrites), kind.tensor(X)).reason
    assert "saved state" in check_gradients(forward, X, vjp=overwrites).reason
    saved.clear()
    report = check_gradients(forward, X, vjp=lambda x, gy: saved.pop() * gy)
    assert "cannot run twice" in report.reason and "IndexError" in report.reason


@pytest.mark.parametrize("options", [{}, {"reference": lambda x: x * x}])
def test_torch_backward_that_overwrites_what_is_not_its_own(torch, options):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    for backward, reason in [
        (lambda ctx, g: ctx.saved_tensors[0].mul_(2) * g, "cannot run twice"),
        (lambda ctx, g: ctx.saved_tensors[0].data.mul_(2) * g, "another result"),
        (lambda ctx, g: g.mul_(2 * ctx.saved_tensors[0]), "overwrites its upstream"),
    ]:
        op = torch_op(torch, forward, backward)
        assert reason in check_gradients(op, torch.tensor(X), **options).reason


def test_vjp_that_draws_its_dropout_mask_anew():
    def dropout(x):
        return x * (np.random.rand(*x.shape) < 0.5)

    def replays_the_draw(x, gy):
        np.random.seed(0)
        return dropout(gy)

    np.random.seed(0)
    assert "new random numbers" in check_gradients(dropout, X, vjp=lambda x, g: dropout(g)).reason
    assert check_gradients(dropout, X, vjp=replays_the_draw)


# Types


class Foreign:
    shape, dtype = (2,), "float32"


@pytest.mark.parametrize("leaf", [Foreign(), np.ma.array([1.0, 2], mask=[0, 1])])
def test_unknown_tensors_are_refused_unless_wrt_leaves_them_out(leaf):
    def f(x, others):
        assert others["k"] is leaf
        return 2 * x

    with pytest.raises(TypeError, match=f"k of input 1, found .*{type(leaf).__name__}.* wrt"):
        check_gradients(f, X, {"k": leaf}, vjp=lambda x, _, gy: (2 * gy, None))
    with pytest.raises(TypeError, match=type(leaf).__name__):
        gradient_check(np.sin, leaf)
    assert check_gradients(f, X, {"k": leaf}, vjp=lambda x, _, gy: 2 * gy, wrt=[0])


class Table(Foreign):
    def __array__(self, dtype=None, copy=None):
        return X[0]


def test_data_of_a_library_without_gradients_is_a_constant():
    def f(x, table):
        return x * np.asarray(table)

    report = check_gradients(f, X, Table(), vjp=lambda x, table, gy: (f(gy, table), None))
    assert report and report.notes == ("held constant: input 1",)
    with pytest.raises(TypeError, match=r"input 1, found .*Table"):
        check_gradients(f, X, Table(), vjp=lambda x, table, gy: (f(gy, table), gy[0]))
    with pytest.raises(TypeError, match=r"input 0, found .*Table"):
        check_gradients(np.asarray, Table(), vjp=lambda table, gy: None)
    tensor = Table()
    tensor.requires_grad = True
    with pytest.raises(TypeError, match=r"input 1, found .*Table"):
        check_gradients(f, X, tensor, vjp=lambda x, table, gy: (f(gy, table), None))


def test_any_numpy_array_is_a_constant_beside_torch(torch):
    report = check_gradients(lambda x, mask: x * mask.sum(), torch.tensor(X), np.ma.array(X))
    assert report and report.notes == ("held constant: input 1",)


def test_an_unknown_tensor_among_the_outputs_is_refused():
    with pytest.raises(TypeError, match=r"f to return .* found .*Foreign"):
        check_gradients(lambda x: (x, Foreign()), X, vjp=lambda x, gy: gy[0])


def test_an_object_that_is_no_tree_is_said_to_be_unchecked():
    model = SimpleNamespace(w=X)
    report = check_gradients(lambda m, x: m.w * x, model, X, vjp=lambda m, x, gy: (None, X * gy))
    assert report.notes == ("not looked into: input 0, a SimpleNamespace",)


def test_dtypes_and_namespaces_are_not_taken_for_tensors():
    others = [np, np.float32, np.dtype("f")]
    report = check_gradients(lambda x, _: x, X, others, vjp=lambda x, _, gy: (gy, None))
    assert report and not report.notes


@pytest.mark.filterwarnings("ignore:Sparse")
def test_torch_sparse_inputs_are_not_made_dense(torch):
    sparse, dense = torch.eye(2).to_sparse(), torch.tensor(X)
    for check in check_gradients, gradient_check:
        with pytest.raises(TypeError, match=r"dense tensor as input 0.* pass its values"):
            check(torch.sparse.mm, sparse, dense)
    assert check_gradients(torch.sparse.mm, sparse, dense, wrt=[1])
    embedding = torch.nn.Embedding(2, 3, sparse=True)  # whose gradient is sparse
    assert check_gradients(lambda m: m(torch.tensor([1, 1])), embedding)


def test_torch_subclass_with_operations_of_its_own_is_refused(torch):
    class Quantized(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *args, **kwargs):
            return super().__torch_function__(*args, **kwargs)

    class Tagged(torch.nn.Parameter):
        pass

    with pytest.raises(TypeError, match="Quantized"):
        check_gradients(torch.sin, torch.ones(2).as_subclass(Quantized))
    assert check_gradients(torch.sin, Tagged(torch.ones(2)))
