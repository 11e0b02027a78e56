import sys
from types import SimpleNamespace

import numpy as np
import pytest

from utilspace.autograd import check_gradients, gradient_check

X = np.array([[0.3, -1.2, 0.8], [1.5, 0.4, -0.6]])


def test_tensors_keep_their_data_gradients_and_history(tiny):
    source, weight = tiny.tensor(X.astype(np.float32)), tiny.tensor(X)
    x = source * source
    x.grad = weight.grad = stale = tiny.tensor(X)
    data, creator = x.data, x.creator
    assert gradient_check(lambda t: t * t * weight, x)
    assert x.data is data and x.creator is creator
    assert x.grad is stale and weight.grad is stale and source.grad is None


def test_exceptions_pass_through_and_x_is_restored(tiny):
    x = tiny.tensor(X)

    def f(t):
        if not np.array_equal(t.data, X):
            raise KeyError("moved")
        return t * t

    with pytest.raises(KeyError, match="moved"):
        gradient_check(f, x)
    assert x.data is X and x.grad is None


def test_f_may_read_its_parameters_from_the_model(tiny):
    w, b = tiny.tensor(X.astype(np.float32)), tiny.tensor(X + 1)
    assert gradient_check(lambda _: w * w * b, w)
    assert check_gradients(lambda _: w * w * b, [w, b])
    assert check_gradients(lambda _: w * tiny.detach(b), [w, b]).path == "[1]"


@pytest.mark.parametrize("x", [X, X.tolist(), 2])
def test_a_plain_x_takes_the_class_of_the_result(tiny, x):
    def square(t):
        t = t if isinstance(t, tiny.tensor) else tiny.tensor(t)
        return t * t

    assert gradient_check(square, x)
    assert check_gradients(square, X, order=2)
    assert not gradient_check(lambda t: tiny.detach(square(t)), x)


@pytest.mark.parametrize("f", [lambda t: t * t, lambda t: t * (t.data > 0)])
def test_a_plain_x_falls_back_on_an_imported_syna(tiny, monkeypatch, f):
    monkeypatch.setitem(sys.modules, "syna", SimpleNamespace(Tensor=tiny.tensor))
    assert gradient_check(f, X)


@pytest.mark.parametrize("has_syna", [False, True])
def test_an_error_of_f_is_not_taken_for_a_dislike_of_arrays(tiny, monkeypatch, has_syna):
    monkeypatch.setitem(
        sys.modules, "syna", SimpleNamespace(Tensor=tiny.tensor if has_syna else None)
    )
    with pytest.raises(ZeroDivisionError):
        gradient_check(lambda t: 1 / 0, X)


class Bare:
    """Has no `creator`, and keeps adding to the gradients of intermediate results."""

    def __init__(self, data, parents=()):
        self.data, self.grad, self._parents = np.asarray(data), None, parents

    def __mul__(self, other):
        return Bare(self.data * other.data, [(self, other.data), (other, self.data)])

    def backward(self):
        for parent, slope in self._parents:
            parent.grad = Bare(self.grad.data * slope + (parent.grad.data if parent.grad else 0))
            parent.backward()


def test_a_framework_whose_graph_is_hidden():
    def f(x, weight):
        shared = x * weight
        return shared * weight, shared

    weight = Bare(X + 1)
    assert gradient_check(f, Bare(X), weight)
    assert weight.grad is None
    with pytest.raises(ValueError, match="create_graph"):
        check_gradients(f, Bare(X), weight, order=2)


def test_a_framework_whose_creator_does_not_list_its_inputs(monkeypatch):
    monkeypatch.setattr(Bare, "creator", "opaque", raising=False)
    assert gradient_check(lambda x, w: x * w * w, Bare(X), Bare(X + 1))


def test_a_framework_that_frees_its_graph(tiny, monkeypatch):
    backward = tiny.tensor.backward

    def freeing(self):
        backward(self)
        self.creator = None

    monkeypatch.setattr(tiny.tensor, "backward", freeing)
    assert gradient_check(lambda x: x * x * x, tiny.tensor(X))


def test_a_syna_model(syna):
    functions = syna.functions
    np.random.seed(0)
    model = syna.models.MLP((16, 16, 16, 4))
    model(X)

    def loss(_):
        return functions.softmax_cross_entropy(model(X), np.array([3, 0]))

    assert check_gradients(loss, list(model.params()))
    assert all(parameter.grad is None for parameter in model.params())
    assert check_gradients(functions.tanh, X, order=2)
    assert gradient_check(functions.dropout, X)
