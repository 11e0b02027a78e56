"""Finds a wrong entry in the Jacobian of a function of one float64 vector.

Start at `fault_search`. It confirms most inputs at once with `random_directions`, measures the rest
one by one with `finite_differences`, and judges those with `columns`, by the tolerances of
`margins`. `consistency`, `noise` and `hidden_rounding` detect functions that would mislead them.
`reference` compares with a trusted function instead. `refinement` and `sharp_bends` serve
`numerical_grad`.
"""
