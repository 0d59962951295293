"""Running statistics, which several processes can gather apart and then join."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Moments:
    """The count, the mean and the variance of all that it has been shown."""

    count: Any = 0  # one number, or one for each entry
    mean: np.ndarray = field(default_factory=lambda: np.zeros(()))
    var: np.ndarray = field(default_factory=lambda: np.zeros(()))

    @classmethod
    def of(cls, x: np.ndarray) -> "Moments":
        """Of samples `[N, ...]`."""
        mean = x.mean(0, dtype=np.float64)
        return cls(len(x), mean, np.square(x - mean.astype(np.promote_types(x.dtype, "f4"))).mean(0, dtype=np.float64))

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        share, shift = other.count / np.where(count, count, 1), other.mean - self.mean
        var = (1 - share) * self.var + share * other.var + share * (1 - share) * shift**2
        return Moments(count, self.mean + share * shift, var)

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Moments) and np.array_equal(self.to_array(), other.to_array())

    def to_array(self) -> np.ndarray:
        """`[3, ...]`, which `Moments.from_array` reads."""
        return np.stack(np.broadcast_arrays(self.count * 1.0, self.mean, self.var))

    @classmethod
    def from_array(cls, array: np.ndarray) -> "Moments":
        return cls(float(array.flat[0]) if (array[0] == array.flat[0]).all() else array[0], array[1], array[2])


Statistics = dict[str, Moments]


def joined(first: Statistics, second: Statistics) -> Statistics:
    return {key: first.get(key, Moments()) + second.get(key, Moments()) for key in first | second}
