"""The arithmetic of selection: ranking by several scores, and drawing evenly from clusters."""

import math
import warnings

import numpy as np
from scipy.cluster.vq import kmeans2


def shares_ahead(costs: np.ndarray) -> np.ndarray:
    """For each picture (row) and score (column), the fraction of pictures that do better."""
    ahead = [np.searchsorted(np.sort(column), column) for column in costs.T]
    return np.transpose(ahead) / len(costs)


def cluster(embeddings: np.ndarray, clusters: int) -> np.ndarray:
    """Each picture's cluster, by seeded k-means."""
    clusters = min(clusters, len(np.unique(embeddings, axis=0)))
    # An empty cluster does no harm: it is never drawn from.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return kmeans2(embeddings, clusters, iter=30, minit="++", rng=0)[1]


def draw_in_turn(labels: np.ndarray, standings: np.ndarray, count: int | None) -> np.ndarray:
    """The indices of each cluster's best picture, then of each one's second best, and so on.

    It stops at `count`. Without one, each cluster gives at most the mean cluster size.
    """
    ranks, clusters = np.empty(len(labels), int), np.unique(labels)
    best_first = np.argsort(standings, kind="stable")
    for label in clusters:
        members = best_first[labels[best_first] == label]
        ranks[members] = np.arange(len(members))
    if count is None:
        count = int(np.sum(ranks < math.ceil(len(labels) / len(clusters))))
    return np.lexsort((standings, ranks))[:count]
