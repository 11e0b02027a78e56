"""Finds a wrong entry in the Jacobian of a function of one float64 vector.

`fault_search` leads: `random_directions` clears most inputs at once, `finite_differences` measures
the rest one by one, and `columns` judges those. `consistency` and `hidden_rounding` guard against
what would mislead them. `reference` compares with a trusted function instead.
"""
