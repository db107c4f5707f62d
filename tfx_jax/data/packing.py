"""Fitting examples into rows."""

import numpy as np
from jaxtyping import Int

_ROWS_PER_POOL = 128  # Each pool wastes about half a row.


def pack(sizes: Int[np.ndarray, "n k"], room: Int[np.ndarray, " k"]) -> Int[np.ndarray, " n"]:
    """Each example's row, numbered from 0, such that no row's sizes add up to more than `room` in any of k measures.

    This is first-fit decreasing, run on many pools of neighbouring examples at once so that time stays linear.
    """
    count = len(sizes)
    fill = (sizes / room).max(1)
    if fill.min() > 0.5 and (2 * sizes.min(0) > room).any():
        return np.arange(count)
    num_pools = -(-count // min(int(_ROWS_PER_POOL / fill.mean()), 4096))
    pool_size = -(-count // num_pools)
    # Empty examples complete the last pool, and fit anywhere.
    padded = np.pad(sizes, ((0, num_pools * pool_size - count), (0, 0))).astype(np.int32)
    order = np.argsort(-(padded / room).sum(1).reshape(num_pools, pool_size), axis=1, kind="stable")
    order += pool_size * np.arange(num_pools)[:, None]

    free = np.tile(room.astype(np.int32)[:, None, None], (1, num_pools, pool_size))
    rows, pools, opened = np.zeros(len(padded), int), np.arange(num_pools), 0
    for examples in order.T:
        needed = padded[examples].T
        first_fit = (free[:, :, : opened + 1] >= needed[:, :, None]).all(0).argmax(1)
        free[:, pools, first_fit] -= needed
        rows[examples] = pools * pool_size + first_fit
        opened = max(opened, first_fit.max() + 1)
    return np.unique(rows[:count], return_inverse=True)[1]
