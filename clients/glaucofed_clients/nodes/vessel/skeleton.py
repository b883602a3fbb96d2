"""A mask's centre lines as a graph: segments that run between branch points and endings."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet
from skimage.morphology import skeletonize

from glaucofed_common.messages import Array

Pixel = tuple[int, int]
Neighbours = dict[Pixel, list[Pixel]]
STEP = 5  # pixels between the points that a length is measured through; a staircase would add up to 8%


@dataclass(frozen=True)
class Skeleton:
    segments: list[Array]  # each (points, 2): rows and columns, in order
    endings: list[Pixel]
    branch_points: int  # a crossing counts as one


def trace(mask: Array) -> Skeleton:
    """The skeleton without the spurs that a rough edge grows: side branches no longer than the vessel is wide."""
    radius = ndimage.distance_transform_edt(mask)
    neighbours = _link(skeletonize(mask))
    for path in _paths(neighbours):
        if len(neighbours[path[0]]) == 1:
            path.reverse()
        root, tip = path[0], path[-1]
        if len(neighbours[tip]) == 1 and len(neighbours[root]) > 2 and len(path) <= 2 * radius[root] + 2:
            neighbours[root].remove(path[1])
            for pixel in path[1:]:
                del neighbours[pixel]
    paths = _paths(neighbours)

    # Thinning splits a crossing into two forks that lie within the vessels' width of each other.
    forks = DisjointSet(pixel for pixel, around in neighbours.items() if len(around) > 2)
    for path in paths:
        if path[0] in forks and path[-1] in forks and len(path) <= 1.5 * (radius[path[0]] + radius[path[-1]]):
            forks.merge(path[0], path[-1])
    endings = [pixel for pixel, around in neighbours.items() if len(around) == 1]
    return Skeleton([np.array(path) for path in paths], endings, forks.n_subsets)


def length(segment: Array) -> float:
    """In pixels."""
    points = np.vstack([segment[:-1:STEP], segment[-1:]])
    return float(np.hypot(*np.diff(points, axis=0).T).sum())


def _link(skeleton: Array) -> Neighbours:
    """Each pixel's neighbours. A diagonal counts only where no two straight steps make the same way."""
    pixels = [(y, x) for y, x in np.argwhere(skeleton).tolist()]
    present = set(pixels)
    neighbours = defaultdict(list)
    for y, x in pixels:
        for down, right in (0, 1), (1, 0), (1, 1), (1, -1):
            other = y + down, x + right
            if other in present and not (down and right and ((y + down, x) in present or (y, x + right) in present)):
                neighbours[y, x].append(other)
                neighbours[other].append((y, x))
    return dict(neighbours)


def _paths(neighbours: Neighbours) -> list[list[Pixel]]:
    """Every run of pixels between two that are an ending or a fork, and then every closed ring."""
    walked: set[tuple[Pixel, Pixel]] = set()
    paths = []
    for start in sorted(neighbours, key=lambda pixel: len(neighbours[pixel]) == 2):
        for second in neighbours[start]:
            if (start, second) in walked:
                continue
            path = [start, second]
            while len(around := neighbours[path[-1]]) == 2 and path[-1] != start:
                path.append(around[1] if around[0] == path[-2] else around[0])
            walked.update(pairwise(path), pairwise(reversed(path)))
            paths.append(path)
    return paths
