"""A torch module as an input."""

import pytest

from utilspace.autograd import check_gradients


def call(model, x):
    return model(x)


@pytest.fixture
def model(torch):
    nn = torch.nn
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, 2))


def leak(layer):
    """Make the gradient of a layer's weight 1 % too small."""

    def forward(x):
        weight = 0.99 * layer.weight + 0.01 * layer.weight.detach()
        return x @ weight.T + layer.bias

    layer.forward = forward


@pytest.mark.parametrize(
    "options",
    [{}, {"wrt": [0]}, {"order": 2}, {"forward": True}, {"reference": call, "forward": True}],
)
def test_parameters_are_checked_and_the_module_is_left_as_it_was(torch, model, options):
    x, tensors = torch.randn(5, 3), model.state_dict(keep_vars=True)
    values = {name: tensor.clone() for name, tensor in tensors.items()}
    report = check_gradients(call, model, x, **options)
    assert "34 numbers in 0.weight, 0.bias, 1.weight, 1.bias, 3.weight, 3.bias" in str(report)
    for name, tensor in model.state_dict(keep_vars=True).items():
        assert tensor is tensors[name] and tensor.grad is None
        assert tensor.dtype == values[name].dtype and torch.equal(tensor, values[name])


def test_a_wrong_parameter_is_named_as_torch_names_it(torch, model):
    x = torch.randn(5, 3)
    leak(model[3])
    assert check_gradients(call, model, x).path == "3.weight"
    assert check_gradients(lambda m: m["net"](x.double()), {"net": model}).path == "net.3.weight"
    assert check_gradients(lambda _, x: model(x), model, x).path == "3.weight"
    assert check_gradients(lambda m, _, x: m(x), model, [*model.parameters()], x).path == "3.weight"
    assert check_gradients(call, model, x, wrt=[1]).checked == ((1, "<root>", 15),)


def test_a_reference_may_be_another_way_to_run_the_module(torch):
    layer, x = torch.nn.Linear(3, 2).half(), torch.randn(5, 3).half()

    def plain(m, x):
        return x @ m.weight.T + m.bias

    assert check_gradients(call, layer, x, reference=plain)
    leak(layer)
    assert check_gradients(call, layer, x, reference=plain).path == "weight"


def test_frozen_parameters_are_constants(torch, model):
    leak(model[3])
    model[3].weight.requires_grad_(False)
    report = check_gradients(call, model, torch.randn(5, 3))
    assert report and "held constant: 3.weight of input 0" in report.notes
    with pytest.raises(ValueError, match="frozen parameters"):
        check_gradients(call, model.requires_grad_(False), torch.randn(5, 3), wrt=[0])


def test_tied_parameters_are_one_input(torch):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2, False), torch.nn.Linear(2, 2, False))
    model[1].weight = model[0].weight
    assert check_gradients(call, model, torch.ones(2), wrt=[0]).checked == ((0, "0.weight", 4),)
    assert model[1].weight is model[0].weight


def test_state_is_the_same_for_every_call_and_put_back_after_an_error(torch):
    class Stateful(torch.nn.Linear):
        def forward(self, x):
            self.calls += 1
            self.register_buffer("cache", x @ self.mixer)
            return super().forward(self.cache) * self.calls

    model = Stateful(2, 2)
    model.calls, model.mixer = 0, torch.ones(2, 2)
    before = dict(vars(model))
    assert check_gradients(call, model, torch.ones(2))
    with pytest.raises(RuntimeError):
        check_gradients(call, model, torch.ones(3))
    assert all(value is before[name] for name, value in vars(model).items())
    assert not hasattr(model, "cache") and model.weight.dtype == torch.float32


@pytest.mark.filterwarnings("ignore:`torch.cpu.amp.autocast")  # torch 2.4, about itself
def test_recurrent_and_checkpointed_modules(torch):
    from torch.utils.checkpoint import checkpoint

    gru, x = torch.nn.GRU(2, 2), torch.randn(3, 2)
    before = gru(x)[0]
    assert check_gradients(lambda m, x: checkpoint(m, x, use_reentrant=False), gru, x)
    assert torch.equal(gru(x)[0], before)


def test_vjp_gives_the_gradients_of_a_module_by_name(torch):
    def vjp(m, x, gy):
        return {"weight": gy.T @ x, "bias": gy.sum(0)}, gy @ m.weight

    assert check_gradients(call, torch.nn.Linear(3, 2), torch.randn(5, 3), vjp=vjp)


def test_a_module_as_f_is_said_to_be_unchecked(torch, model):
    assert "parameters of f were not checked" in str(
        check_gradients(model.double(), torch.randn(5, 3))
    )
