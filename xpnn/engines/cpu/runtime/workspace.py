"""The memory of one run: a frame for each worker, and the temporaries that the frames point to."""

import numpy as np

from xpnn.engines import variables
from xpnn.engines.cpu.layout import Layout

# A processor prefetches up to the end of a page. It would take a neighbour's columns, which must then be taken back.
GAP_BETWEEN_WORKERS = 4096


class Workspace:
    """For up to `shares` workers, who share batches or run `apart`. `inputs` has the variables' addresses by slot."""

    def __init__(self, layout: Layout, inputs: dict[int, int], shares: int, apart: bool) -> None:
        self.shares = shares
        self._blocks: list[np.ndarray] = []
        frames = self._allocate([shares * len(layout.numbers) * 8])[0]
        table = frames.view(np.int64).reshape(shares, -1)
        table[:] = layout.numbers
        table[:, layout.pointers] = 8 * table[:, layout.pointers] + [[frame.ctypes.data] for frame in table]
        table[:, list(inputs)] = list(inputs.values())
        own = layout.private + layout.shared + layout.divided if apart else layout.private
        for frame in table:
            frame[[slot for slot, _ in own]] = self._addresses([size for _, size in own])
        if not apart:
            gap = GAP_BETWEEN_WORKERS if shares > 1 else 0
            for buffers, shift in ((layout.shared, 0), (layout.divided, gap)):
                starts = self._addresses([size + (shares - 1) * shift + gap for _, size in buffers])
                table[:, [slot for slot, _ in buffers]] = starts + shift * np.arange(shares)[:, None]
        table[:, [slot for slot, _ in layout.copies]] = table[:, [buffer for _, buffer in layout.copies]]
        self.frames = frames

    def _allocate(self, sizes: list[int]) -> list[np.ndarray]:
        buffers, blocks = variables.allocate(np, sizes)
        self._blocks += blocks
        return buffers

    def _addresses(self, sizes: list[int]) -> np.ndarray:
        return np.array([buffer.ctypes.data for buffer in self._allocate(sizes)], np.int64)


class Workspaces:
    """All those of one program. They are kept between runs, by whether their workers run `apart`."""

    def __init__(self, layout: Layout, inputs: dict[int, int], owners: object) -> None:
        self.layout, self._inputs = layout, inputs
        self._owners = owners  # keeps the memory at those addresses alive
        self.idle: dict[bool, list[Workspace]] = {False: [], True: []}

    def take(self, shares: int, apart: bool) -> Workspace:
        """One that no other thread is in."""
        try:
            workspace = self.idle[apart].pop()
            while workspace.shares < shares:
                del workspace  # so that its memory is free for the larger one
                workspace = self.idle[apart].pop()
        except IndexError:
            return Workspace(self.layout, self._inputs, shares, apart)
        return workspace
