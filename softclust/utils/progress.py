"""A progress bar that by default appears after a delay, and only in a terminal or notebook."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Self, TypeVar

from .validation import validate_choice

if TYPE_CHECKING:
    from tqdm import tqdm

PROGRESS_DELAY = 2.0  # Seconds before an "auto" bar appears, so that short calls print nothing.
StepT = TypeVar("StepT")


def _is_interactive_session() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """A lazily created bar. `show` is True (immediately), False (never) or "auto" (delayed, if interactive)."""

    def __init__(self, show: bool | str | None, label: str, unit: str, total: int | None = None) -> None:
        show = validate_choice("progress", "auto" if show is None else show, ("auto", True, False))
        is_enabled = _is_interactive_session() if show == "auto" else show
        self._display_time = (
            time.monotonic() + (PROGRESS_DELAY if show == "auto" else 0) if is_enabled else float("inf")
        )
        self._options: dict[str, Any] = {"desc": label, "unit": f" {unit}", "total": total, "leave": False}
        self._completed = self._step_fraction = 0.0
        self._bar: tqdm | None = None
        self._parent: Progress | None = None

    def add_steps(self, steps: float = 1) -> None:
        if self._parent:
            return self._parent.add_steps(0)
        self._completed += steps
        if self._bar is not None:
            self._bar.update(min(self._completed, self._options["total"] or self._completed) - self._bar.n)
        elif time.monotonic() >= self._display_time:
            from tqdm import tqdm

            bar_format = (
                "{l_bar}{bar}| {elapsed}<{remaining}" if self._options["total"] else "{desc}: {n:.0f}{unit} [{elapsed}]"
            )
            self._bar = tqdm(initial=self._completed, bar_format=bar_format, **self._options)

    def add_step_fraction(self, fraction: float) -> None:
        """Advance by a `fraction` of the current step. `track_steps` adds the remainder."""
        self._step_fraction += fraction
        self.add_steps(fraction)

    def create_child(self) -> "Progress":
        """Return a reporter for nested work, which refreshes this bar without advancing it."""
        child = Progress(False, "", "")
        child._parent = self
        return child

    def track_steps(self, steps: Iterable[StepT]) -> Iterator[StepT]:
        for step in steps:
            counted_fraction, self._step_fraction = self._step_fraction, 0.0
            self.add_steps(1 - counted_fraction)
            yield step

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._bar is not None:
            self._bar.close()


NO_PROGRESS = Progress(False, "", "")
