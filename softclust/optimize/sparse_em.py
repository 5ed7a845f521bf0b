"""Sparse EM for soft methods with many centres: passes over each object's candidate centres, between exact passes."""

import numpy as np

from ..backends.dense import is_dense_in_memory
from ..backends.kernel import Kernel
from .extrapolation import should_use_lbfgs
from .iteration import RunResult, run_compiled
from .problem import Problem
from .rule import MembershipRule
from .runs import run_from_starts
from .state import State

_SPARSE_PASSES_PER_ROUND = 25  # Sparse passes between two exact passes.
_SPARSE_PASSES_PER_ITERATION = 2  # Sparse passes that count as one towards max_iter, since they converge more slowly.
_SPARSE_TOLERANCE_FACTOR = 0.3  # Multiple of tol for sparse passes, so that the exact run converges immediately.
# Multiple of tol. A round in which no centre shifts further is the last, and its remaining error is far smaller.
_ROUND_SHIFT_FACTOR = 30


def get_sparse_em_kernel(problem: Problem, method: MembershipRule) -> Kernel | None:
    """Return the method's kernel if it has an accelerator, many weighted means and slow passes."""
    backend = problem.fit_backend
    kernel = method.kernel(problem.k, backend.scaling) if is_dense_in_memory(backend) else None
    return kernel if kernel and kernel.accelerator and should_use_lbfgs(kernel, backend) else None


def run_sparse_em(problem: Problem, method: MembershipRule, start: State, *, kernel: Kernel) -> RunResult:
    """Approach the optimum by rounds of sparse passes, and finish with exact passes."""
    centers, backend, stopping, pass_count = start["centers"], problem.fit_backend, problem.stopping, 0
    assert kernel.accelerator and is_dense_in_memory(backend)
    shift_tolerance = _ROUND_SHIFT_FACTOR * max(stopping.tol, 8 * np.finfo(backend.scaling.dtype).eps) * problem.spread
    while remaining_passes := _SPARSE_PASSES_PER_ITERATION * (stopping.max_iter - 1) - pass_count:
        model = centers.ravel() * backend.scaling.kernel_scale
        sparse_pass = kernel.accelerator.create_sparse_em_pass(backend.view, kernel, backend.sample_weight, model)
        if sparse_pass is None:
            break
        round_stopping = stopping._replace(
            max_iter=min(remaining_passes, _SPARSE_PASSES_PER_ROUND), tol=_SPARSE_TOLERANCE_FACTOR * stopping.tol
        )
        run = run_compiled(
            method, kernel, backend, centers[None], {}, round_stopping, problem.progress, run_pass=sparse_pass
        )
        max_shift = np.linalg.norm(run.centers - centers, axis=1).max()
        centers, pass_count = run.centers, pass_count + run.pass_count
        if max_shift <= shift_tolerance:
            break
    stopping = stopping._replace(max_iter=stopping.max_iter - pass_count // _SPARSE_PASSES_PER_ITERATION)
    return run_from_starts(problem, method, centers[None], start, stopping=stopping)
