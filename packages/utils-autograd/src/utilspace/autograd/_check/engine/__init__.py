"""Finds a wrong entry in the Jacobian of a function of one float64 vector.

`random_directions` clears most inputs at once, `finite_differences` measures the rest one by one,
and `fault_search` compares those measurements with the backward pass.
"""
