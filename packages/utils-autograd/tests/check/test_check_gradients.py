"""The arguments, results and side effects of check_gradients and gradient_check."""

import pickle
import random
import sys
from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

from utilspace.autograd import GradientReport, array_equal, check_gradients, gradient_check

X = np.array([[0.3, -1.2, 0.8], [1.5, 0.4, -0.6]])
X.flags.writeable = False
Pair = namedtuple("Pair", "left right")


@dataclass
class Layer:
    weight: np.ndarray
    name: str


def test_trees_in_and_out(kind):
    wrong = kind.op(np.square, lambda x, gy: 2 * x * gy * np.where(X == 0.4, 1.01, 1))

    def f(x, params, square):
        return x * params["layers"][0].weight, {"penalty": square(params["layers"][1]), "n": 3}

    params = {"layers": [Layer(kind.tensor(X + 1), "first"), kind.tensor(X)]}
    assert check_gradients(f, kind.tensor(X), params, lambda w: w * w)
    report = check_gradients(f, kind.tensor(X), params, wrong)
    assert (report.input, report.path, report.index) == (1, "layers[1]", (1, 1))
    assert (report.output_path, report.output_index) == ("[1].penalty", (1, 1))
    assert (report.analytic, report.numerical) == pytest.approx((0.808, 0.8))


def test_other_leaves_reach_f_as_they_are(kind):
    others = [kind.tensor(np.arange(3)), np.array([True]), 2, 0.5, "text", None]

    def f(x, given):
        assert all(a is b for a, b in zip(given, others, strict=True))
        return x * x

    assert check_gradients(f, kind.tensor(X), others)


def test_one_tensor_may_be_several_inputs_and_outputs(kind):
    x = kind.tensor(X)
    assert check_gradients(lambda a, b: (a * b, a, a, 1.5), x, x)
    assert check_gradients(lambda a, b: (a * b, a, a), x, x, order=2)
    assert not check_gradients(lambda a, b: a * kind.detach(b), x, x)


def test_no_gradient_counts_as_zeros(kind):
    x = kind.tensor(X)
    assert gradient_check(lambda t: kind.tensor(X), x)
    assert gradient_check(lambda t: 3, x)
    assert not gradient_check(kind.detach, x)


@pytest.mark.parametrize("x", [np.array([1, 2]), np.array(0.5), np.zeros((0, 2))])
def test_integers_scalars_and_empty_inputs(kind, x):
    assert gradient_check(lambda t: t * t, kind.tensor(x))


def test_inputs_are_left_as_they_were(kind):
    x = kind.tensor(X.astype(np.float32))
    assert not gradient_check(lambda t: t * kind.detach(t), x)
    assert array_equal(x, X.astype(np.float32)) and getattr(x, "grad", None) is None


def test_arguments_are_passed_on(kind):
    def f(t, scale, *, f_shift):
        return t * t * scale + f_shift

    assert gradient_check(f, kind.tensor(X), 2.0, f_shift=kind.tensor(X.astype(np.float32)))


def test_second_order(kind):
    x = kind.tensor(X)
    report = check_gradients(lambda a, b: a * a * b["w"], x, {"w": kind.tensor(X + 1)}, order=2)
    assert str(report).startswith("Second-order gradient check passed\n")

    def square(a):  # right value and first derivative, but no curvature
        fixed = kind.detach(a)
        return fixed * a * 2.0 + fixed * fixed * -1.0

    assert check_gradients(square, x)
    report = check_gradients(square, x, order=2)
    assert (report.order, report.input, report.output_path) == (2, 0, "[0]")
    assert report.analytic == 0 and abs(report.numerical) > 1


def test_second_order_covers_the_upstream_gradient(tiny):
    triple = tiny.op(lambda x: 3 * x, lambda x, gy: 3 * gy)
    report = check_gradients(lambda a: {"y": triple(a) + a}, tiny.tensor(X), order=2)
    assert (report.order, report.input, report.path) == (2, 1, "y")


def test_vjp_replaces_the_framework(kind):
    x = kind.tensor(X)
    assert check_gradients(lambda t: kind.detach(t * t), x, vjp=lambda t, gy: t * gy * 2.0)
    assert not check_gradients(lambda t: t * t, x, vjp=lambda t, gy: t * gy)


def test_vjp_with_trees():
    def f(params, scale, ids):
        return Pair(params["w"][ids] * scale, ids)

    def vjp(params, scale, ids, gy):
        assert gy.right is None
        gw = np.zeros_like(params["w"])
        np.add.at(gw, ids, gy.left * scale)
        return {"unused": None, "w": gw}, (gy.left * params["w"][ids]).sum()

    params = {"w": X, "unused": [X, X], "steps": 3}
    assert check_gradients(f, params, 0.5, np.array([1, 1, 0]), vjp=vjp)


def test_vjp_of_one_input_may_return_a_tuple_of_one():
    assert check_gradients(np.square, X, vjp=lambda x, gy: (2 * x * gy,))
    assert check_gradients(lambda t: t[0] * 2, (X,), vjp=lambda t, gy: (2 * gy,))


@pytest.mark.parametrize(
    "gradients, path, reason",
    [
        (({"a": X}, X), "b", "or None, for b"),
        (X, "<root>", "for each input, in a tuple"),
        (({"a": X, "b": X, "c": X}, X), "<root>", "for c, which is not there"),
        (({"a": X, "b": (X, None)}, X), "b", "an array, or None, not a tuple"),
        (({"a": X, "b": lambda gy: gy}, X), "b", "not a function"),
        (({"a": X, "b": X.T}, X), "b", "the shape (3, 2), not (2, 3)"),
    ],
)
def test_vjp_with_the_wrong_structure(gradients, path, reason):
    report = check_gradients(lambda p, x: x, {"a": X, "b": X}, X, vjp=lambda *_: gradients)
    assert (report.input, report.path) == (0, path) and reason in report.reason


def test_vjp_with_a_gradient_too_many():
    report = check_gradients(np.add, X, X, vjp=lambda a, b, gy: (gy, gy, gy))
    assert report.reason == "vjp returned a gradient for input 2, which is not there"


def test_vjp_with_a_complex_gradient():
    with pytest.raises(TypeError, match="real numbers"):
        check_gradients(np.positive, X, vjp=lambda x, gy: gy + 1j)


def test_vjp_that_takes_upstream_first():
    report = check_gradients(np.multiply, X, X + 1, vjp=lambda gy, a, b: (b * gy, a * gy))
    assert (
        report.reason == "vjp is called as vjp(*inputs, upstream), but yours takes upstream first"
    )
    report = check_gradients(lambda x: x @ X.T, X, vjp=lambda x, gy: 2 * gy @ X)
    assert "disagrees" in report.reason


@pytest.mark.parametrize(
    "vjp, error", [(lambda gy: gy @ X, TypeError), (lambda gy, x: gy @ X, ValueError)]
)
def test_errors_of_vjp_recall_its_convention(vjp, error):
    with pytest.raises(error) as caught:
        check_gradients(lambda x: x @ X.T, X, vjp=vjp)
    assert "vjp(*inputs, upstream), here with 2 arguments" in caught.value.__notes__[0]


def test_f_and_vjp_may_overwrite_their_arguments():
    def triple(x):
        x *= 3
        return x

    assert check_gradients(triple, X, vjp=lambda x, gy: triple(gy))
    assert check_gradients(lambda x: np.square(x, out=x), X, vjp=lambda x, gy: 2 * x * gy)


def test_dropout_is_checked_and_the_generators_are_put_back():
    masks = []

    def dropout(x):
        masks.append((np.random.rand(*x.shape) < 0.5) * random.random())
        return x * masks[-1]

    np.random.seed(1), random.seed(1)
    expected = np.random.rand(), random.random()
    np.random.seed(1), random.seed(1)
    assert check_gradients(dropout, X, vjp=lambda x, gy: gy * masks[-1])
    assert not check_gradients(dropout, X, vjp=lambda x, gy: gy)
    assert (np.random.rand(), random.random()) == expected


@pytest.mark.parametrize(
    "f, inputs, options, error, message",
    [
        (np.sin, [X], {"order": 3}, ValueError, "order 1 or 2"),
        (np.sin, [X], {"order": 2}, ValueError, "order=2 needs a framework"),
        (np.sin, [X], {"rtol": -1}, ValueError, "tolerances"),
        (np.sin, [np.arange(3)], {}, ValueError, "floats among the inputs"),
        (np.sin, [X], {"forward": True}, ValueError, "takes no vjp"),
        (np.sin, [X], {"wrt": 0}, TypeError, r"such as \[0\], found 0"),
        (np.add, [X, X], {"wrt": [True, False]}, TypeError, "list of positions"),
        (np.add, [X, X], {"wrt": [2]}, ValueError, "positions of the 2 inputs"),
        (np.add, [X, X], {"wrt": []}, ValueError, "positions of the 2 inputs"),
        (np.add, [X, 1], {"wrt": [0, 1]}, ValueError, "in input 1, which wrt names"),
        (lambda x: None, [X], {}, ValueError, "floats in the result"),
        (lambda x: x.astype(np.float16), [X], {}, TypeError, "16-bit"),
        (lambda x: x[x > 1], [np.arange(1.0, 3)], {}, ValueError, "at a point nearby"),
    ],
)
def test_misuse(f, inputs, options, error, message):
    with pytest.raises(error, match=message):
        check_gradients(f, *inputs, vjp=lambda *_: None, **options)


def test_frameworks_do_not_mix(tiny, torch):
    with pytest.raises(TypeError, match="syna and torch"):
        check_gradients(lambda a, b: a, tiny.tensor(X), torch.ones(1))


@pytest.mark.parametrize("f", [np.sin, lambda t: t.grad])
def test_plain_arrays_need_a_backward_pass(monkeypatch, f):
    monkeypatch.delitem(sys.modules, "syna", raising=False)
    with pytest.raises(TypeError, match="pass a tensor"):
        gradient_check(f, X)
    with pytest.raises(TypeError, match="pass vjp"):
        check_gradients(f, X)


def test_x_must_hold_real_numbers():
    with pytest.raises(TypeError, match="real numbers"):
        gradient_check(np.sin, ["1.0"])


def test_f_must_return_numbers(tiny):
    with pytest.raises(TypeError, match="f to return real numbers"):
        gradient_check(lambda t: None, tiny.tensor(X))


def test_report_in_words():
    report = check_gradients(
        lambda p: {"y": p["w"] * 2}, {"w": X}, vjp=lambda p, gy: {"w": gy["y"]}
    )
    assert str(report).splitlines() == [
        "Gradient check FAILED: the backward pass disagrees with finite differences",
        "  input:     0, path w, index (0, 0)",
        "  output:    path y, index (0, 0)",
        "  analytic:  1",
        "  numerical: 2",
    ]
    assert str(GradientReport()) == "Gradient check passed"


def test_a_passing_report_says_what_was_checked_and_what_was_not(kind):
    params = {"w": kind.tensor(X), "unused": kind.tensor(X[0]), "scale": 2.0}
    masked = kind.tensor(np.array([-np.inf, 1, 2]))
    report = check_gradients(lambda p, n, x: (p["w"] * p["w"], x), params, 3, masked)
    assert report.checked == ((0, "w", 6), (0, "unused", 3), (2, "<root>", 2))
    assert str(report).splitlines() == [
        "Gradient check passed",
        "  input 0:   9 numbers in w, unused",
        "  input 2:   2 numbers",
        "  in all:    11 numbers",
        "  note:      the gradient is negligible or zero for unused of input 0",
        "  note:      held constant: scale of input 0",
    ]
    assert report == GradientReport()


def test_a_report_lists_only_thirty_names():
    report = check_gradients(sum, [1.0] * 32, vjp=lambda xs, gy: [gy] * 32)
    assert str(report).endswith("[28], [29] and 2 more")


def test_a_report_says_where_finite_differences_were_in_doubt():
    report = check_gradients(np.abs, np.arange(3.0), vjp=lambda x, gy: np.sign(x + 0.5) * gy)
    assert report and "1 % of doubt in 1 of" in report.notes[0]


def test_wrt_holds_the_other_inputs_constant(kind):
    def f(x, weights):
        return x * x * kind.detach(weights)

    x, weights = kind.tensor(X), kind.tensor(X.astype(np.float32))
    assert check_gradients(f, x, weights).input == 1
    assert check_gradients(f, x, weights, wrt=[0]).checked == ((0, "<root>", 6),)
    assert check_gradients(f, x, weights, wrt=[0], order=2)
    assert check_gradients(f, x, weights, wrt=[-1]).input == 1
    assert getattr(weights, "grad", None) is None


@pytest.mark.parametrize(
    "wrt, vjp",
    [
        ([1], lambda a, b, c, gy: (None, a * c * gy, None)),
        ([1], lambda a, b, c, gy: a * c * gy),
        ([1], lambda a, b, c, gy: (a * c * gy,)),
        ([2, 0], lambda a, b, c, gy: (a * b * gy, b * c * gy)),
        ([2, 0], lambda a, b, c, gy: (b * c * gy, "anything", a * b * gy)),
    ],
)
def test_vjp_may_return_all_gradients_or_just_those_of_wrt(wrt, vjp):
    def f(a, b, c):
        c *= a  # on a copy, also of a constant
        return b * c

    assert check_gradients(f, X, X + 1, X + 2, vjp=vjp, wrt=wrt)
    assert not check_gradients(lambda *xs: 2 * f(*xs), X, X + 1, X + 2, vjp=vjp, wrt=wrt)


def test_an_output_that_is_not_differentiable_is_skipped_beside_others(kind):
    x = kind.tensor(X)
    for options in {}, {"order": 2}, {"reference": lambda t: (t * t, kind.detach(t))}:
        report = check_gradients(lambda t: (t * t, kind.detach(t)), x, **options)
        assert report and "skipped as not differentiable: output [1]" in report.notes
    assert not check_gradients(lambda t: (t * kind.detach(t), kind.detach(t)), x)
    assert not check_gradients(lambda t: (kind.detach(t), kind.detach(t)), x)


def test_reports_pickle_under_their_public_name():
    stored = pickle.dumps(GradientReport(reason="wrong", index=(1,)))
    assert b"_check" not in stored
    assert pickle.loads(stored) == GradientReport(reason="wrong", index=(1,))


def test_no_framework_is_imported(run_python):
    printed = run_python("""
        import sys, numpy as np, utilspace.autograd as ua
        [getattr(ua, name) for name in ua.__all__]
        ua.check_gradients(np.sin, np.ones(2), vjp=lambda x, gy: gy)
        ua.numerical_grad(np.sin, [1.0]), ua.logsumexp([[1.0]]), ua.array_equal(1, 1)
        print(sorted({"syna", "torch", "jax"} & set(sys.modules)))
    """)
    assert printed == "[]\n"


def test_dropout_in_an_f_that_refuses_plain_arrays(monkeypatch, tiny):
    monkeypatch.setitem(sys.modules, "syna", SimpleNamespace(Tensor=tiny.tensor))
    np.random.seed(1)
    expected = np.random.rand()
    np.random.seed(1)
    assert gradient_check(lambda t: t.grad or t * np.random.rand(*t.shape), X)
    assert np.random.rand() == expected
