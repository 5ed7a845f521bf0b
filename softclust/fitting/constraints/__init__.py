"""Semi-supervised clustering with known labels and with must-link and cannot-link constraints.

Sufficient statistics are additive, so the method's own pass runs on the unconstrained objects, and the sums of the
constrained objects are added to its result.
"""
