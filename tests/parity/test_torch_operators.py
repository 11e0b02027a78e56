"""`check_gradients` against `gradcheck`, on torch's own catalogue of operators."""

import pytest
import torch
from torch.utils import _pytree as pytree

from utilspace.autograd import check_gradients

pytestmark = pytest.mark.filterwarnings("ignore")
MOST_ELEMENTS = 64


class OnePercentTooLarge(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 1.01


def is_differentiable(leaf):
    return isinstance(leaf, torch.Tensor) and leaf.requires_grad


def as_function(op, sample):
    """Return the operator as a function of the sample's differentiable tensors, and those."""
    leaves, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))

    def f(*tensors):
        given = iter(tensors)
        filled = [next(given) if is_differentiable(leaf) else leaf for leaf in leaves]
        first, args, kwargs = pytree.tree_unflatten(filled, structure)
        result = op.gradcheck_wrapper(op.get_op(), first, *args, **kwargs)
        return sample.output_process_fn_grad(result)

    return f, [leaf for leaf in leaves if is_differentiable(leaf)]


def has_a_gradient(f, inputs):
    """Tell whether the backward pass gives anything of which 1 % would show."""
    outputs = [y for y in pytree.tree_leaves(f(*inputs)) if is_differentiable(y)]
    if not outputs:
        return False
    upstream = [torch.randn_like(y) for y in outputs]
    gradients = torch.autograd.grad(outputs, inputs, upstream, allow_unused=True)
    return any(g is not None and (g.to_dense().abs() > 1e-2).any() for g in gradients)


def small_sample(op, dtype):
    """Return the first small sample with several numbers in it, or else the first small one."""
    fallback = None
    for sample in op.sample_inputs("cpu", dtype, requires_grad=True):
        f, inputs = as_function(op, sample)
        size = sum(x.numel() for x in inputs)
        if 1 < size <= MOST_ELEMENTS:
            return f, inputs
        if size and (fallback is None or size < fallback[0]):
            fallback = size, (f, inputs)
    return fallback[1]


def accepted_by_gradcheck(dtype):
    from torch.testing._internal.common_methods_invocations import op_db

    for op in op_db:
        if not op.supports_autograd or dtype not in op.supported_backward_dtypes("cpu"):
            continue
        torch.manual_seed(0)
        try:
            f, inputs = small_sample(op, dtype)
            torch.autograd.gradcheck(f, inputs, fast_mode=True)
        except Exception:
            continue
        yield op.full_name, f, inputs


def verdict(f, inputs):
    try:
        return check_gradients(f, *inputs)
    except (TypeError, ValueError, RuntimeError) as error:
        return error


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=["real", "complex"])
def test_right_gradients_pass_and_one_percent_more_fails(dtype):
    false_alarms, false_passes, count, with_gradient = {}, {}, 0, 0
    for name, f, inputs in accepted_by_gradcheck(dtype):
        count += 1
        report = verdict(f, inputs)
        if isinstance(report, Exception) or not report:
            false_alarms[name] = str(report)
        if has_a_gradient(f, inputs):
            with_gradient += 1
            report = verdict(lambda *xs, f=f: f(*map(OnePercentTooLarge.apply, xs)), inputs)
            if report:  # an error is true as well: only a failed check counts
                false_passes[name] = str(report)
    print(f"{count - len(false_alarms)} of {count} pass: {false_alarms}")
    print(f"{with_gradient - len(false_passes)} of {with_gradient} fail: {false_passes}")
    assert with_gradient > 200
    for outcomes in false_alarms, false_passes:  # only sparse inputs are refused
        assert all("expected a dense tensor" in text for text in outcomes.values()), outcomes
