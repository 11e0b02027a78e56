"""The export list. `__init__.py` loads each name on first use; the headings group the reference."""

# Gradients: Checking them
from ._check.report import GradientReport as GradientReport
from ._check.check_gradients import check_gradients as check_gradients
from ._check.numerical_grad import numerical_grad as numerical_grad

# Gradients: Writing backward passes
from ._backward.sums import sum_to as sum_to
from ._backward.logsumexp import logsumexp as logsumexp
from ._backward.shapes import (
    max_backward_shape as max_backward_shape,
    reshape_sum_backward as reshape_sum_backward,
)

# Files, locks and downloads
from utilspace.core import get_file as get_file

# Inherited names: Gradients
from ._check.check_gradients import gradient_check as gradient_check
from ._check.array_comparisons import array_allclose as array_allclose, array_equal as array_equal
from ._backward.shapes import pair as pair

# Inherited names: Files, locks and downloads
from utilspace.core import show_progress as show_progress
