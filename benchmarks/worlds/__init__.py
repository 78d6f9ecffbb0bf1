"""Simulated tables whose truth is known.

In every world c is a standard normal confidence, which the baselines `entropy` and `margin` follow, and s is
a standard normal that nothing but the first candidate carries.
"""
