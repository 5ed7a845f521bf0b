"""Labels of the trial runs that select "auto" parameters."""

import numpy as np

from ..backends.base import DataBackend
from ..optimize.iteration import RunResult, prepare_model
from ..optimize.problem import Problem
from ..optimize.rule import get_partition_sizes


def count_nonempty_clusters(run: RunResult, problem: Problem) -> int:
    """Return the number of clusters that are the label of at least one object of positive weight."""

    def find_used_labels(chunk: DataBackend) -> set[int]:
        labels = predict_run_labels(run, chunk)
        return set(np.unique(labels[(labels >= 0) & (chunk.sample_weight > 0)]).tolist())

    used_labels = find_used_labels(problem.sample)
    if len(used_labels) < problem.k:  # The sample may miss a small cluster.
        used_labels = used_labels.union(*problem.fit_backend.map_chunks(find_used_labels))
    return len(used_labels)


def predict_run_labels(run: RunResult, sample: DataBackend) -> np.ndarray:
    """Return the labels that `run` predicts for the objects of `sample`."""
    method, k = run.method, len(run.centers)
    if kernel := method.kernel(k, sample.scaling):
        return sample.run_final_pass(
            kernel, prepare_model(method, kernel, sample.scaling, run.state), only_labels=True
        ).labels
    blocks = sample.blocks(width=max(get_partition_sizes(method, k).values()))
    return np.concatenate([method.assign(block, run.state)["labels"] for _, block in blocks])
