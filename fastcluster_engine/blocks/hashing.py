"""A checksum at the speed of memory. zlib's CRC-32 takes longer than an iteration of k-means."""

import numpy as np

from fastcluster_engine.kernels.runtime.jit import kernel, read_only


@kernel
def _mix(words: np.ndarray) -> int:
    """The sum of each word and its place, scrambled together by a round of SplitMix64."""
    total, place = np.uint64(0), np.uint64(0)
    for i in range(len(words)):
        place += np.uint64(0x9E3779B97F4A7C15)
        z = words[i] ^ place
        z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        total += z ^ (z >> np.uint64(27))
    return total  # type: ignore[return-value]


def digest(array: np.ndarray) -> int:
    """A hash of the values in C order, the same in every process. It is not cryptographic."""
    data = np.ravel(array).view(np.uint8)
    whole = len(data) // 8 * 8
    words = np.require(data[:whole].view(np.uint64), requirements="A")
    return hash((_mix(read_only(words)), *data[whole:].tolist()))
