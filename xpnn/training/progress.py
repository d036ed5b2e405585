"""The progress bar."""

import sys
from typing import Any, Self


def someone_is_watching() -> bool:
    """Whether output goes to a terminal or a notebook, and not to a log."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """Counts examples, and shows the figures of the last epoch. With `show=None`, only to a person who is watching."""

    def __init__(self, done: int, epochs: int, examples: int | None, show: bool | None) -> None:
        self._epochs, self._done = epochs, done
        self._bar: Any = None
        if show or (show is None and someone_is_watching()):
            from tqdm import tqdm

            initial, total = (0, None) if examples is None else (done * examples, epochs * examples)
            delay = 0 if show else 0.5  # unasked, it appears only once there is something to wait for
            self._bar = tqdm(initial=initial, total=total, unit=" examples", unit_scale=True, delay=delay)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, examples: int) -> None:
        if self._bar is not None:
            self._bar.update(examples)

    def end_epoch(self, figures: dict[str, float]) -> None:
        self._done += 1
        if self._bar is not None:
            self._bar.set_description(f"epoch {self._done}/{self._epochs}", refresh=False)
            self._bar.set_postfix(figures, refresh=False)
