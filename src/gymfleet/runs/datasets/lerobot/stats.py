"""The statistics by which LeRobot's trainer normalises each feature."""

from typing import Any

import numpy as np

_QUANTILES = (0.01, 0.1, 0.5, 0.9, 0.99)
NAMES = ("min", "max", "mean", "std", *(f"q{round(100 * share):02}" for share in _QUANTILES))
"""The rows of an array of statistics, which has a column for each number of its feature."""
_MOST_ROWS, _MOST_NUMBERS = 2**15, 2**22


def of_rows(rows: Any) -> Any:
    """The array of statistics of one episode's rows."""
    rows = rows.astype(np.float64)
    return np.vstack(
        [rows.min(0), rows.max(0), rows.mean(0), rows.std(0), np.quantile(rows, _QUANTILES, axis=0)]
    )


def of_ramps(firsts: Any, lengths: Any, step: float) -> Any:
    """An array of statistics for each episode, of a number that begins at its first and rises by `step`."""
    spans = (lengths - 1) * float(step)
    mean, std = firsts + spans / 2, step * np.sqrt((lengths**2 - 1) / 12)
    quantiles = (firsts + share * spans for share in _QUANTILES)
    return np.stack([firsts, firsts + spans, mean, std, *quantiles], axis=1)[..., None]


def of_histograms(histograms: Any) -> Any:
    """The array of statistics, from 0 to 1, of one episode's frames, from each channel's 256 counts."""
    levels, shares = np.arange(256) / 255, histograms / histograms.sum(1, keepdims=True)
    mean, below = shares @ levels, shares.cumsum(1)
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(1))
    ends = [levels[(shares > 0).argmax(1)], levels[::-1][(shares[:, ::-1] > 0).argmax(1)]]
    return np.vstack([*ends, mean, std, *(levels[(below >= share).argmax(1)] for share in _QUANTILES)])


class FeatureStats:
    """One feature's statistics over all episodes.

    Quantiles are those of an even sample of its rows, since those of single episodes do not add up. For
    frames, which the driver never sees, they are the mean of the episodes' own.
    """

    def __init__(self) -> None:
        self.count = 0
        self._stats: Any = None
        self._sample: Any = None
        # A row is in the sample if its draw is below the limit.
        self._draws = np.zeros(0, np.uint64)
        self._limit = 2**32

    def add_episodes(self, stats: Any, counts: Any) -> None:
        """Merge in episodes, each with its array of statistics and its number of rows."""
        if self.count:
            stats, counts = np.concatenate([[self._stats], stats]), np.append(self.count, counts)
        if not len(counts):
            return
        means = np.average(stats, axis=0, weights=counts)
        variance = np.average(stats[:, 3] ** 2 + (stats[:, 2] - means[2]) ** 2, axis=0, weights=counts)
        self._stats = np.vstack(
            [stats[:, 0].min(0), stats[:, 1].max(0), means[2], np.sqrt(variance), means[4:]]
        )
        self.count = int(counts.sum())

    def add_rows(self, rows: Any, indices: Any) -> None:
        """Sample rows by their indices in the dataset alone, so that a resumed run gets the same sample."""
        # Multiples of the golden ratio spread evenly, whatever the length of episodes.
        scattered = indices.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
        draws = np.append(self._draws, scattered)
        rows = rows if self._sample is None else np.concatenate([self._sample, rows])
        while (draws < self._limit).sum() > min(_MOST_ROWS, _MOST_NUMBERS // rows.shape[1] + 1):
            self._limit //= 2
        chosen = draws < self._limit
        self._sample, self._draws = rows[chosen], draws[chosen]

    def by_name(self) -> dict[str, Any]:
        stats = self._stats.copy()
        if self._sample is not None and len(self._sample):
            # Sorting is several times quicker than np.quantile, and this runs at every commit.
            columns = np.sort(self._sample.T.astype(np.float32, order="C"))
            ranks = np.arange(len(self._sample), dtype=float)
            wanted = np.multiply(_QUANTILES, ranks[-1])
            stats[4:] = np.transpose([np.interp(wanted, ranks, column) for column in columns])
        return dict(zip(NAMES, stats, strict=True))
