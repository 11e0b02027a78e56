"""What is particular to torch and to JAX."""

import numpy as np
import pytest

from utilspace.autograd import array_equal, check_gradients, gradient_check, numerical_grad

X = np.array([[0.3, -1.2, 0.8], [1.5, 0.4, -0.6]])


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode", "enable_grad"])
def test_torch_in_any_mode(torch, mode):
    with getattr(torch, mode)():
        x, enabled = torch.tensor(X, dtype=torch.float32), torch.is_grad_enabled()
        assert gradient_check(torch.matmul, x, x.T.clone())
        assert not gradient_check(lambda t: t * t.detach(), x)
        assert torch.is_grad_enabled() is enabled


def test_torch_inputs_may_be_derived_narrow_or_changed_in_place(torch):
    leaf = torch.tensor(X, requires_grad=True)
    assert gradient_check(lambda t: t.mul_(2).tanh_(), leaf * 2)
    assert gradient_check(torch.exp, leaf.bfloat16())
    assert leaf.grad is None


@pytest.mark.parametrize("name", ["residual", "convolutional", "transformer"])
def test_torch_models(torch, name):
    nn = torch.nn
    torch.manual_seed(0)
    if name == "residual":
        blocks = [(nn.Linear(32, 32), nn.LayerNorm(32), nn.ReLU()) for _ in range(20)]
        model, x = nn.Sequential(*sum(blocks, ())), torch.randn(8, 32)
    elif name == "convolutional":
        layers = nn.Conv2d(2, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3)
        model, x = nn.Sequential(*layers), torch.randn(2, 2, 12, 12)
    else:
        model, x = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.2), torch.randn(5, 2, 16)
    params, state = dict(model.named_parameters()), torch.get_rng_state()
    last = list(params)[-1]

    def forward(params, x):
        return torch.func.functional_call(model, params, (x,))

    def leaky(params, x):
        return forward({**params, last: 0.99 * params[last] + 0.01 * params[last].detach()}, x)

    assert check_gradients(forward, params, x)
    assert last in check_gradients(leaky, params, x).path
    assert all(p.grad is None and p.dtype == torch.float32 for p in model.parameters())
    assert torch.equal(torch.get_rng_state(), state)


def test_torch_gradient_that_is_a_lazy_zero_tensor(torch):
    assert check_gradients(torch.sgn, torch.tensor(X))


def test_torch_errors_in_the_backward_pass_come_through(torch):
    with pytest.raises(RuntimeError, match="inplace"):
        gradient_check(lambda t: t.exp().add_(1), torch.ones(2))


@pytest.mark.parametrize("f", [lambda t: t.bfloat16(), lambda t: t.half()])
def test_torch_results_too_narrow_to_judge(torch, f):
    with pytest.raises(TypeError, match="16-bit"):
        gradient_check(f, torch.ones(2))


def test_a_framework_result_does_not_turn_a_plain_x_into_a_tensor(torch):
    with pytest.raises(TypeError, match="pass a tensor"):
        gradient_check(torch.as_tensor, X)


@pytest.mark.gpu("torch")
def test_torch_on_a_gpu(torch):
    x = torch.tensor(X, dtype=torch.float32, device="cuda")
    state = torch.cuda.get_rng_state()
    assert gradient_check(lambda t: torch.nn.functional.dropout(t @ x.double().T), x)
    assert torch.equal(torch.cuda.get_rng_state(), state)
    np.testing.assert_allclose(numerical_grad(torch.mul, x, x), X, rtol=1e-6)


@pytest.mark.gpu("torch")
def test_torch_dropout_on_a_gpu_that_is_not_the_current_one(torch):
    last = torch.cuda.device_count() - 1
    if last == 0:
        pytest.skip("needs two GPUs")
    x = torch.tensor(X, device=f"cuda:{last}")
    state = torch.cuda.get_rng_state(last)
    assert check_gradients(torch.nn.functional.dropout, x)
    assert torch.equal(torch.cuda.get_rng_state(last), state)


@pytest.mark.gpu("torch")
def test_torch_half_precision_module_with_strided_input_on_a_gpu(torch, gpu):
    model = torch.nn.Linear(2, 3).to(gpu, torch.float16)
    x = torch.tensor(X, dtype=torch.float16, device=gpu).T
    assert check_gradients(lambda m, x: m(x), model, x, reference=lambda m, x: m(x))
    assert check_gradients(lambda m, x: m(x), model, x, forward=True)


def test_torch_generators_of_all_gpus_are_rewound(torch, monkeypatch):
    gpus = [torch.Generator().manual_seed(seed) for seed in range(2)]
    state = gpus[1].get_state()
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_rng_state_all", lambda: [g.get_state() for g in gpus])
    monkeypatch.setattr(
        torch.cuda, "set_rng_state_all", lambda s: list(map(torch.Generator.set_state, gpus, s))
    )

    def noisy(x):
        return x * torch.rand(x.shape, generator=gpus[1])

    assert check_gradients(noisy, torch.tensor(X))
    assert (numerical_grad(noisy, torch.tensor(X)) < 1).all()
    assert torch.equal(gpus[1].get_state(), state)


def test_torch_layer_norm_returns_statistics_without_a_gradient(torch):
    report = check_gradients(
        lambda x: torch.native_layer_norm(x, [3], None, None, 0), torch.tensor(X)
    )
    assert report and "output [1], [2]" in str(report)


def test_torch_masks_labels_and_class_weights_need_no_closure(torch):
    inputs = torch.tensor(X).float(), torch.tensor([2, 0]), torch.tensor([1.0, 2, 3])
    assert check_gradients(torch.nn.functional.cross_entropy, *inputs, wrt=[0], forward=True)


def test_jax_code_that_cannot_run_in_float64_is_checked_in_float32(jax):
    jnp = jax.numpy

    def rnn(w, xs, leak=0.0):
        w = (1 - leak) * w + leak * jax.lax.stop_gradient(w)
        return jax.lax.scan(lambda h, x: (jnp.tanh(w * h + x), h), jnp.zeros(3, "float32"), xs)

    w, xs = jnp.array([0.5, -0.7, 0.9]), jnp.asarray(X)
    report = check_gradients(rnn, w, xs)
    assert report and "own precision, float32" in str(report)
    report = check_gradients(lambda w, xs: rnn(w, xs, 0.002), w, xs)
    assert report.input == 0 and "own precision" in str(report)


def test_jax_own_precision_without_jit_and_in_half_precision(jax):
    def f(x, scale):
        assert scale > 0  # which cannot be traced
        return jax.lax.mul(x, jax.numpy.ones(2, dtype)).astype("float32") * scale

    dtype = "float32"
    assert gradient_check(lambda x: f(x, x[0]), jax.numpy.array([1, 2]))
    dtype = "bfloat16"
    with pytest.raises(TypeError, match="reference="):
        gradient_check(f, jax.numpy.ones(2, dtype), 2.0)


def test_jax_x64_is_on_only_during_the_check(jax):
    before, seen = jax.config.jax_enable_x64, set()

    def f(x):
        seen.add(str(x.dtype))
        return jax.numpy.tanh(x)

    assert gradient_check(jax.jit(f), jax.numpy.ones(2, "bfloat16"))
    with pytest.raises(ZeroDivisionError):
        gradient_check(lambda x: 1 / 0, jax.numpy.ones(2))
    assert (seen, jax.config.jax_enable_x64) == ({"float64"}, before)


def test_jax_pytrees_keys_and_numpy_leaves(jax):
    @jax.tree_util.register_pytree_node_class
    class Dense:
        def __init__(self, w):
            self.w = w

        def tree_flatten(self):
            return [self.w], None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    def f(model, x, key, leak=1.0):
        x = leak * x + (1 - leak) * jax.lax.stop_gradient(x)
        y = jax.nn.gelu(x @ model.w) * jax.random.bernoulli(key, 0.8, (2, 2))
        return y, y.argmax()

    inputs = Dense(jax.numpy.asarray(X.T)), X, jax.random.key(0)
    assert check_gradients(jax.jit(f), *inputs)
    assert check_gradients(jax.jit(f), *inputs, 0.99).input == 1


def test_jax_arguments_are_promoted_and_devices_kept(jax):
    device = jax.devices()[-1]
    x = jax.device_put(X.astype(np.float32), device)
    assert gradient_check(jax.lax.mul, x, x)
    assert array_equal(numerical_grad(lambda v: v * (v.devices() == {device}), x).round(6), X**0)


def test_torch_graphs_that_f_closes_over_stay_usable(torch):
    w = torch.tensor([0.5, -1.0], dtype=torch.float64, requires_grad=True)
    h = w.tanh()
    h.retain_grad()
    assert gradient_check(lambda t: t * h, w)
    assert (w.grad, h.grad) == (None, None)
    with pytest.raises(ValueError, match="ignores its argument"):
        gradient_check(lambda _: h * h, w)
    h.sum().backward()
