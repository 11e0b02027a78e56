import pytest
import torch

from utilspace.core import NumbersDict


@pytest.mark.skipif(torch.__version__ < "2.5", reason="its torch.compile needs a graph break here")
def test_sums_of_a_numbers_dict_compile_into_one_graph():
    @torch.compile(backend="eager", fullgraph=True)
    def doubled(numbers):
        total = NumbersDict(numbers)
        total.update(numbers)
        return dict(total.items())

    loss, count = torch.tensor(60_000, dtype=torch.float16), torch.tensor(200, dtype=torch.uint8)
    assert doubled({"loss": loss, "count": count}) == {"loss": 120_000, "count": 400}
