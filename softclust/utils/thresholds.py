"""Size and speed thresholds, and rounding tolerances, that several modules share.

A statistical threshold is defined beside its rule, and a constant that kernels compile in is defined with them.
"""

# Sample sizes.

MIN_SAMPLE_OBJECTS = 512  # Objects in a sample or coreset for any k, so that small clusters are represented.
MIN_SAMPLE_OBJECTS_PER_CLUSTER = 24  # Objects per cluster in a sample or coreset, so that each centre can be estimated.
CORESET_OBJECTS_PER_CLUSTER = 64  # Objects per cluster in a coreset, where the work budget allows them.
MAX_SAMPLE_OBJECTS = 2**14  # Objects in a sample, unless k requires more. It bounds the time of work on the sample.
MAX_SAMPLE_VALUES = 2**19  # Objects × features in a sample, unless k requires more. They take 4 MB in float64.

# Landmarks of the algorithms that use pairs of objects.

MAX_EXACT_LANDMARKS = 10_000  # Objects up to which all are landmarks. Their matrix takes 800 MB.
SAMPLED_LANDMARK_COUNT = 2048  # Landmarks that are sampled from more objects. Their matrix takes 34 MB.
QUICK_NODE_COUNT = 2048  # Nodes of a neighbour graph with effort="quick", and the minimum with brute-force search.

# Work, and the choice between implementations.

COST_OVERHEAD_WORK = 4  # Multiply-adds per object and centre beyond one per feature, in estimates of a pass's work.
MIN_SLOW_PASS_WORK = 1e7  # Multiply-adds per pass from which the number of passes is worth economizing.
MAX_QUICK_PASSES = 4  # Passes of a quick fit's final run, if they are slow.
MAX_KD_TREE_FEATURES = 6  # Features. With more, a k-d tree visits so many leaves that brute force is faster.
MAX_DENSE_SOLVER_NODES = 400  # Nodes up to which a dense eigensolver is as fast as Lanczos' method.

# Memory.

MEMORY_CHECK_THRESHOLD = 2**27  # Bytes that `require_memory` accepts without a check, so callers can skip the call.
FEATURE_BLOCK_VALUES = 2**18  # Temporary values per block of dense or sparse objects: 2 MB, to bound memory.
PAIRWISE_BLOCK_VALUES = 2**22  # Temporary values per block of dissimilarities or graph nodes: 32 MB, to bound memory.
CANDIDATE_PASS_BLOCK_COUNT = 8  # Blocks per pass over candidate lists. Kept small, because each allocates k × p sums.

# Rounding error in float64.

SUM_RTOL = 1e-12  # Relative error of a sum of many terms. Smaller differences between such sums count as 0.
CONSTANT_FEATURE_RTOL = 1e-15  # Standard deviation / |offset|. A few ulps are rounding error in a constant feature.
UNIT_ROW_SUM_ATOL = 1e-11  # Absolute error of the memberships' row sums up to which they need no normalization.


def get_min_sample_size(k: int, min_size: int = MIN_SAMPLE_OBJECTS) -> int:
    """Return the number of objects that a sample needs for k clusters, which is at least `min_size`."""
    return max(min_size, MIN_SAMPLE_OBJECTS_PER_CLUSTER * k)
