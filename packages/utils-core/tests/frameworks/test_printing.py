import numpy as np
import pytest

from utilspace.core import pp, pp_numpy


@pytest.mark.parametrize(
    ("values", "text"),
    [
        (np.float32(0.1), "x ()\n0.1\n"),
        ([1, 2, 3], "x (3)\n[1 2 3]\n"),
        ([[1.0, 2.5]], "x (1x2)\n[[1.  2.5]]\n"),
        ([[[0, 1]]], "x (1, 1, 2)\n[[[0 1]]]\n"),
    ],
)
def test_heading_and_values(capsys, values, text):
    pp("x", values)
    pp_numpy("x", np.array(values))
    assert capsys.readouterr().out == text * 2


def test_the_current_print_options_apply(capsys):
    with np.printoptions(threshold=3, edgeitems=1):
        pp("x", range(8))
    assert capsys.readouterr().out == "x (8)\n[0 ... 7]\n"


def test_a_torch_tensor_with_a_gradient(capsys):
    torch = pytest.importorskip("torch")
    pp("x", torch.tensor([0.5], dtype=torch.bfloat16, requires_grad=True))
    assert capsys.readouterr().out == "x (1)\n[0.5]\n"


def test_a_jax_array(capsys):
    pp("x", pytest.importorskip("jax.numpy").asarray(np.float32([0.5])))
    assert capsys.readouterr().out == "x (1)\n[0.5]\n"


def test_no_framework_is_loaded(run_python):
    source = """
        import sys
        from utilspace.core import pp
        pp("x", 1)
        print({"torch", "jax", "syna", "ml_dtypes"} & set(sys.modules))
    """
    assert run_python(source) == "x ()\n1\nset()\n"
