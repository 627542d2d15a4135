"""What some ops compute, said in NumPy."""

import numpy as np


def softmax(x, axes=-1):
    weights = np.exp(x - x.max(axes, keepdims=True))
    return weights / weights.sum(axes, keepdims=True)


def windows(x, size, stride=1, pad=0, fill=0):
    """The windows of an NCHW image, as [n, c, h, w, kh, kw]."""
    x = np.pad(x.astype(np.float32), [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(x, (size, size), (2, 3))[
        :, :, ::stride, ::stride
    ]


def conv(x, w, stride=1):
    return np.einsum("nchwij,mcij->nmhw", windows(x, 3, stride, 1), np.float32(w), optimize=True)
