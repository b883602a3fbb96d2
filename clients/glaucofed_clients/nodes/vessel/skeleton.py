"""A mask's centre lines as a graph: segments that run between branch points and endings."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from glaucofed_common.messages import Array

Neighbours = list[list[int]]  # per pixel of a skeleton, the numbers of those that it is linked to
STEP = 5  # pixels between the points that a length is measured through; a staircase would add up to 8%


@dataclass(frozen=True)
class Skeleton:
    points: Array  # (pixels, 2): rows and columns
    lengths: Array  # per segment, in pixels
    chords: Array  # per segment, the distance between its ends
    endings: Array  # (endings, 2): rows and columns
    branch_points: int  # a crossing counts as one


def trace(mask: Array) -> Skeleton:
    """The skeleton without the spurs that a rough edge grows: side branches no longer than the vessel is wide."""
    points = np.column_stack(np.divmod(np.flatnonzero(skeletonize(mask)), mask.shape[1]))
    neighbours = _link(points, mask.shape)
    forks = _having(neighbours, 3, 4)
    radius = dict(zip(forks, _radii(mask, points[forks]), strict=True))
    for path in _paths(neighbours):
        if len(neighbours[path[0]]) == 1:
            path.reverse()
        root, tip = path[0], path[-1]
        if len(neighbours[tip]) == 1 and len(neighbours[root]) > 2 and len(path) <= 2 * radius[root] + 2:
            neighbours[root].remove(path[1])
            for pixel in path[1:]:
                neighbours[pixel] = []
    paths = _paths(neighbours)

    # Thinning splits a crossing into two forks that lie within the vessels' width of each other.
    joined = DisjointSet(_having(neighbours, 3, 4))
    for path in paths:
        if path[0] in joined and path[-1] in joined and len(path) <= 1.5 * (radius[path[0]] + radius[path[-1]]):
            joined.merge(path[0], path[-1])

    corners = [points[[*path[:-1:STEP], path[-1]]].tolist() for path in paths]
    return Skeleton(
        points=points[_having(neighbours, 1, 2, 3, 4)],
        lengths=np.array([sum(map(math.dist, line, line[1:])) for line in corners]),
        chords=np.array([math.dist(line[0], line[-1]) for line in corners]),
        endings=points[_having(neighbours, 1)],
        branch_points=joined.n_subsets,
    )


def _having(neighbours: Neighbours, *links: int) -> list[int]:
    """The pixels with one of these numbers of links. None has more than four."""
    return [pixel for pixel, around in enumerate(neighbours) if len(around) in links]


def _radii(mask: Array, points: Array) -> Array:
    """Each point's distance from the nearest pixel outside the mask."""
    padded = np.pad(mask, 1)
    shore = ~mask & (padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:])
    places = np.column_stack(np.divmod(np.flatnonzero(shore), mask.shape[1]))
    return np.asarray(KDTree(places, balanced_tree=False).query(points)[0])


def _link(points: Array, shape: tuple[int, ...]) -> Neighbours:
    """Each pixel's neighbours. A diagonal counts only where no two straight steps make the same way."""
    rows, columns = points.T + 1
    numbers = np.full(np.add(shape, 2), -1, np.int32)
    numbers[rows, columns] = np.arange(len(points))
    neighbours: Neighbours = [[] for _ in range(len(points))]
    for down, right in (0, 1), (1, 0), (1, 1), (1, -1):
        others = numbers[rows + down, columns + right]
        linked = others >= 0
        if down and right:
            linked &= (numbers[rows + down, columns] < 0) & (numbers[rows, columns + right] < 0)
        for pixel, other in zip(np.flatnonzero(linked).tolist(), others[linked].tolist(), strict=True):
            neighbours[pixel].append(other)
            neighbours[other].append(pixel)
    return neighbours


def _paths(neighbours: Neighbours) -> list[list[int]]:
    """Every run of pixels between two that are an ending or a fork, and then every closed ring."""
    arrivals: set[tuple[int, int]] = set()  # each path's last step, backwards
    passed: set[int] = set()
    paths = []
    for start in _having(neighbours, 1, 3, 4) + _having(neighbours, 2):
        if start in passed:
            continue
        for second in neighbours[start]:
            if (start, second) in arrivals:
                continue
            path = [start, second]
            while len(around := neighbours[path[-1]]) == 2 and path[-1] != start:
                path.append(around[1] if around[0] == path[-2] else around[0])
            arrivals.add((path[-1], path[-2]))
            passed.update(path[1:-1])
            paths.append(path)
    return paths
