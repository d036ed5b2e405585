"""What a layer may know about the pass that it is part of, including its random numbers."""

import itertools
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from xpnn.backend import Array, Arrays, Namespace, dtype_name

GOLDEN_RATIO = 0x9E3779B9  # 2³² / φ: its multiples spread evenly over 32 bits


@dataclass(frozen=True)
class Context:
    """What a layer knows of the pass that it is part of: whether it trains, its random numbers and the batch's means.

    xpnn makes one for each call of a layer. Make one yourself only to try a layer's `forward` by hand.

    Parameters
    ----------
    training : bool, default=False
        True in `fit`, `step` and `gradients`, and False in `predict` and `evaluate`.
    key : array of shape (1, 1), optional
        32 bits that differ from step to step, and from which all random numbers of the step follow. It is a uint32, or
        an int64 where the library cannot compute with the former, as PyTorch cannot.
    needs_dX : bool, default=True
        False if nobody reads the layer's dX, so that its `backward` can save the work and return None for it.
    prefix : str, default=""
        The layer's path in the network, such as "2.0.".
    statistics : dict of str to array, optional
        The values that layers have passed to `update` during this pass, by their full names.

    Examples
    --------
    >>> class Center(xpnn.Layer):
    ...     def forward(self, xp, params, X, context):
    ...         return X - context.batch_mean(xp, X) if context.training else X
    >>> X = np.array([[1.0, 2.0, 6.0]])
    >>> Center().forward(np, {}, X, xpnn.Context(training=True))
    array([[-2., -1.,  3.]])
    >>> Center().forward(np, {}, X, xpnn.Context())
    array([[1., 2., 6.]])
    """

    training: bool = False
    key: Array | None = None
    """32 bits that differ from step to step, and from which all random numbers of the step follow.

    They are a (1, 1) uint32, or an int64 where the library cannot compute with the former.
    """
    needs_dX: bool = True
    """False for a layer whose `dX` nobody reads, so that it can save the work and return None."""
    prefix: str = ""
    statistics: Arrays = field(default_factory=dict)
    """The weights that layers have replaced during this pass, by their full names."""
    _draws: Iterator[int] = field(default_factory=itertools.count, init=False, repr=False, compare=False)
    _calls: dict[str, int] = field(default_factory=dict, init=False, repr=False, compare=False)
    """How often this layer has called each inner one."""

    def inside(self, name: str, needs_dX: bool = True, call: int = 0) -> "Context":
        """The context of a sublayer, with its random numbers from their beginning. `Container.bind` calls this for you.

        Parameters
        ----------
        name : str
            The sublayer's name.
        needs_dX : bool, default=True
            Whether the sublayer's dX will be read.
        call : int, default=0
            How often the sublayer has already been applied in this pass. Each call has its own random numbers.

        Returns
        -------
        Context
            The one to hand to the sublayer.
        """
        inner = object.__new__(type(self))  # `dataclasses.replace` would take a twentieth of a small eager step
        prefix = f"{self.prefix}{name}."
        vars(inner).update(vars(self), needs_dX=needs_dX, prefix=prefix, _draws=itertools.count(), _calls={})
        if call and self.key is not None:
            vars(inner)["key"] = scramble(self.key ^ zlib.crc32(f"{prefix}call {call}".encode()))
        return inner

    def _count_call(self, name: str) -> int:
        """The number of a new call of the inner layer `name`, from 0. Without random numbers, all calls are alike."""
        if self.key is None or not self.prefix:  # the outermost context may serve several passes, which must repeat
            return 0
        self._calls[name] = self._calls.get(name, -1) + 1
        return self._calls[name]

    def update(self, name: str, value: Array) -> None:
        """Replace one of the layer's statistics, such as a running mean, when the step ends.

        Parameters
        ----------
        name : str
            One of the names that the layer's `statistics` method lists.
        value : array
            The new value, in the shape of the old one.
        """
        self.statistics[self.prefix + name] = value

    def batch_mean(self, xp: Namespace, X: Array) -> Array:
        """The mean of each row over the examples of the batch. Under MPI it covers all ranks.

        Parameters
        ----------
        xp : namespace
            The array library to compute with.
        X : array of shape (rows, examples)
            The values to average.

        Returns
        -------
        array of shape (rows, 1)
            The means.
        """
        return xp.mean(X, axis=1, keepdims=True)

    def batch_size(self, X: Array) -> Any:
        """How many examples `batch_mean` averages over. Under MPI it covers all ranks.

        Parameters
        ----------
        X : array of shape (rows, examples)
            Any matrix of the batch.

        Returns
        -------
        int or array
            The count. While the layer is traced it has no value yet, so it allows arithmetic but no `if`.
        """
        return X.shape[1]

    def uniform(self, xp: Namespace, like: Array) -> Array:
        """Random numbers in [0, 1), for use while training.

        Each call gives new numbers, and a layer's `backward` gets the same series as its `forward` did.

        Parameters
        ----------
        xp : namespace
            The array library to compute with.
        like : array of shape (rows, examples)
            Gives the shape, the dtype and the device.

        Returns
        -------
        array of shape (rows, examples)
            The numbers.

        Raises
        ------
        ValueError
            If the pass is not training.

        Notes
        -----
        The Array API has no generator, so each number is a hash of the seed, the step, the layer, the count of its
        earlier draws and its own position. That makes them the same on every back end, compiled or not.
        """
        if self.key is None:
            raise ValueError("Random numbers are for training alone. Draw them under `if context.training:`.")
        rows = xp.arange(like.shape[0], dtype=self.key.dtype, device=like.device)[:, None]
        columns = xp.arange(like.shape[1], dtype=self.key.dtype, device=like.device)[None, :]
        draw = f"{self.prefix}{next(self._draws) or ''}"  # a path ends in a dot, so this is no other layer's
        layer_key = scramble(self.key ^ zlib.crc32(draw.encode()))
        bits = scramble(scramble(layer_key + columns * GOLDEN_RATIO) + rows * GOLDEN_RATIO)
        return xp.astype(bits >> 8, like.dtype) * 2.0**-24  # 24 bits are exact in float32

    def normal(self, xp: Namespace, like: Array) -> Array:
        """Standard normal numbers, for use while training. They come from two `uniform` draws by Box and Muller's rule.

        Parameters
        ----------
        xp : namespace
            The array library to compute with.
        like : array of shape (rows, examples)
            Gives the shape, the dtype and the device.

        Returns
        -------
        array of shape (rows, examples)
            The numbers.
        """
        radius = xp.sqrt(-2.0 * xp.log(1.0 - self.uniform(xp, like)))  # 1 − u is never 0, so this is at most 5.77
        return radius * xp.cos(2 * math.pi * self.uniform(xp, like))


def scramble(x: Array) -> Array:
    """MurmurHash3's 32-bit finalizer: each bit of x flips each bit of the result about half of the time."""
    x = _low_32_bits(x)
    x = _low_32_bits((x ^ (x >> 16)) * 0x85EBCA6B)
    x = _low_32_bits((x ^ (x >> 13)) * 0xC2B2AE35)
    return x ^ (x >> 16)


def _low_32_bits(x: Array) -> Array:
    return x if dtype_name(x.dtype) == "uint32" else x & 0xFFFFFFFF


def step_key(xp: Namespace, seed: Array, step: Array) -> Array:
    """The key of one training step."""
    return scramble(seed + xp.astype(step, seed.dtype) * GOLDEN_RATIO)
