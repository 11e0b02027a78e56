"""A save reuses memory and layouts from the one before, whatever has changed since."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from utilspace.torch import Checkpoints, PerRank, assert_trees_close

CHANGES = {
    "same": lambda x: x,
    "transposed": lambda x: x.T,
    "reshaped": lambda x: x.reshape(2, 8),
    "cut": lambda x: x[1:],
    "empty": lambda x: x[:0],
    "float16": lambda x: x.half(),
    "bfloat16": lambda x: x.bfloat16(),
    "int32": lambda x: x.int(),
    "complex": lambda x: x * 1j,
    "conjugate": lambda x: (x * 1j).conj(),
    "parameter": torch.nn.Parameter,
    "sparse": lambda x: x.to_sparse(),
    "numpy": lambda x: x.numpy(),
    "own": PerRank,
}
TREES = st.dictionaries(st.sampled_from("abc"), st.sampled_from(list(CHANGES)))


@settings(max_examples=25)
@given(st.lists(TREES, min_size=2, max_size=6))
def test_a_later_save_is_what_a_first_one_would_be(tmp_path_factory, trees):
    folder = tmp_path_factory.mktemp("runs")
    x = torch.zeros(4, 4)
    with Checkpoints(folder / "later") as run:
        for step, changes in enumerate(trees):
            x.copy_(torch.arange(16).reshape(4, 4) + step)
            tree = {key: CHANGES[change](x) for key, change in changes.items()}
            with Checkpoints(folder / f"first{step}", background=False) as fresh:
                fresh.save(step, tree)
            run.save(step, tree)
            x.zero_()
            assert_trees_close(run.load(), fresh.load(), rtol=0, atol=0, check_dtype=True)
