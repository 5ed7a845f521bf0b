"""Checkpoint digests: `sweep` rejects a checkpoint after the method's code or the feature scale changes."""

from dataclasses import replace

import pytest
import xarray as xr

import softclust as sc
from softclust.fitting import base, driver, preparation

# It is run with `exec`, so that the class has no source file, as in a notebook.
NOTEBOOK_CELL_SOURCE = """
import functools
from dataclasses import dataclass
from scipy.special import softmax
import softclust as sc

POWER = 1.0
calls, call_count = [], 0

@functools.cache
def get_factor():
    return 1.5

class Base(sc.Method):
    gain = 3.0

    @property
    def rate(self):
        return self.gain * 0.25

@dataclass
class Edited(Base):
    temperature: float = 2.0

    def memberships(self, costs, block):
        "Softmax of the costs."
        global call_count
        call_count += 1
        calls.append(self.kind in {"fuzzy", "hard", "rough"})
        return softmax(-get_factor() * self.rate * costs**POWER / self.temperature, axis=1)
"""


@pytest.fixture
def define_class(monkeypatch):
    monkeypatch.setattr(
        base, "_method_registry", {name: dict(classes) for name, classes in base._method_registry.items()}
    )

    def execute_source(source):
        namespace = {"__name__": "__main__"}
        exec(source, namespace)
        return namespace["Edited"]

    return execute_source


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("softmax(-", "softmax(-2 * "),
        ("/ self.temperature", "* self.temperature"),
        ("float = 2.0", "float = 4.0"),
        ("POWER = 1.0", "POWER = 0.5"),
        ("return 1.5", "return 2.5"),
        ("gain = 3.0", "gain = 4.0"),
        ("* 0.25", "* 0.5"),
    ],
)
def test_sweep_refuses_checkpoint_after_class_is_edited(old, new, define_class, iris_values, tmp_path):
    sc.sweep(define_class(NOTEBOOK_CELL_SOURCE), iris_values, k=[2], n_init=1, checkpoint=tmp_path / "fits")
    with pytest.raises(ValueError, match="from other code for 'Edited'"):
        sc.sweep(
            define_class(NOTEBOOK_CELL_SOURCE.replace(old, new)),
            iris_values,
            k=[2],
            n_init=1,
            checkpoint=tmp_path / "fits",
        )


def test_sweep_resumes_checkpoint_after_comments_are_edited(define_class, iris_values, tmp_path, monkeypatch):
    original = define_class(NOTEBOOK_CELL_SOURCE)
    expected = sc.sweep(original, iris_values, k=[2], n_init=1, checkpoint=tmp_path / "fits")
    monkeypatch.setattr(driver, "solve_problem", None)
    for cls in (
        original,
        define_class("# A comment.\n" + NOTEBOOK_CELL_SOURCE.replace("Softmax of", "Soft minimum of")),
    ):
        xr.testing.assert_identical(sc.sweep(cls, iris_values, k=[2], n_init=1, checkpoint=tmp_path / "fits"), expected)


def test_sweep_resumes_checkpoint_of_subclass_in_new_process(python, tmp_path):
    sweep_source = (
        f"sc.sweep(Edited, sc.datasets.iris().features, k=[2], n_init=1, checkpoint={str(tmp_path / 'fits')!r})"
    )
    for hash_seed in (1, 2):
        python(NOTEBOOK_CELL_SOURCE + sweep_source, PYTHONHASHSEED=hash_seed)
    assert len((tmp_path / "fits").read_text().splitlines()) == 2


def test_sweep_refuses_checkpoint_of_other_automatic_scale(tmp_path, monkeypatch):
    table, original_create_backend = sc.datasets.wine().features.to_pandas(), preparation.create_backend

    def set_automatic_scale_factor(factor):
        def create_scaled_backend(table, **keywords):
            table, backend = original_create_backend(table, **keywords)
            scaling = backend.scaling
            is_automatic = keywords["standardize"] == "auto"
            return table, backend.replace_scaling(
                replace(scaling, scale=scaling.scale * factor)
            ) if is_automatic else backend

        monkeypatch.setattr(preparation, "create_backend", create_scaled_backend)

    set_automatic_scale_factor(2)
    for _ in range(2):
        sc.sweep(sc.kmeans, table, k=[2], checkpoint=tmp_path / "fits")
    for factor in (1, 3):
        set_automatic_scale_factor(factor)
        with pytest.raises(ValueError, match="other data or parameters"):
            sc.sweep(sc.kmeans, table, k=[2], checkpoint=tmp_path / "fits")
