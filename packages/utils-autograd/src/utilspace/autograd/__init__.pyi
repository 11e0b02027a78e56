"""The export list. `__init__.py` loads each name on first use; the headings group the reference."""

# Gradient checks
from ._check.report import GradientReport as GradientReport
from ._check.check_gradients import (
    check_gradients as check_gradients,
    gradient_check as gradient_check,
)
from ._check.numerical_grad import numerical_grad as numerical_grad
from ._check.array_comparisons import array_allclose as array_allclose, array_equal as array_equal

# Writing backward passes
from ._backward.sums import sum_to as sum_to
from ._backward.logsumexp import logsumexp as logsumexp
from ._backward.shapes import (
    max_backward_shape as max_backward_shape,
    pair as pair,
    reshape_sum_backward as reshape_sum_backward,
)

# Downloads
from utilspace.core import get_file as get_file, show_progress as show_progress
