"""Finding users' best items from the two sides' vectors, exactly, by ``kernels.retrieval``."""

from typing import NamedTuple, Self

import numpy as np

from linrank.inference.vectors import Vectors
from linrank.kernels.retrieval import BLOCK, Heaps, Items, Users, find_best
from linrank.kernels.rows import Doubles, Floats, Positions, Rows
from linrank.kernels.simd import LANES, aligned_zeros
from linrank.kernels.text import ABSENT
from linrank.models.family import Embeddings
from linrank.runtime import spans

_SAMPLE_USERS, _BLOCK_ROWS = 1024, 1 << 14
_MOST_CUTS, _SHORTEST_SPAN = 4, 8
_ROUNDING = np.float32(1.0001)  # Keeps a bound above any sum that float32 gives.


class Best(NamedTuple):
    """As [user, depth], best first. A list that runs out has places of −1."""

    places: Positions
    scores: Doubles

    @classmethod
    def blank(cls, n_users: int, depth: int) -> Self:
        return cls(np.full((n_users, depth), ABSENT, np.int64), np.zeros((n_users, depth)))


class Retriever:
    """The items of these ``rows``, called by their ``places``. Threads may share it.

    What the usual user makes of an item joins its constant. That shortens the users' vectors, and
    so tightens the bounds.
    """

    def __init__(self, sides: Vectors, rows: Positions, places: Positions) -> None:
        sample = np.unique(np.linspace(0, sides.n_users - 1, _SAMPLE_USERS).astype(np.int64))
        users = sides.of_users(sample).vectors
        self._usual = users.mean(axis=0)
        vectors, constants = np.empty((len(rows), sides.width), "f4"), np.empty(len(rows))
        for start, stop in spans(len(rows), _BLOCK_ROWS):
            constants[start:stop], vectors[start:stop], _ = sides.of_items(rows[start:stop])
        constants += np.einsum("ik,k->i", vectors, self._usual)
        cuts = _cuts(sides.width)
        lengths = _lengths(vectors, cuts)
        reach = lengths[0] * _lengths(users - self._usual, cuts)[0].mean()
        order = np.argsort(-constants - reach / 2, kind="stable")
        self._items = Items(
            vectors[order],
            constants[order].astype("f4"),
            cuts,
            lengths.take(order, 1),
            places[order].astype("i4"),
        )

    def best(self, users: Embeddings, settled: Rows, scores: Doubles, depth: int) -> Best:
        """The ``settled`` places of each user have these ``scores`` instead; NaN leaves one out."""
        count, width = users.vectors.shape
        vectors = np.zeros((count + -count % LANES, width), np.float32)
        vectors[:count] = users.vectors - self._usual
        panels = aligned_zeros((len(vectors) // LANES, width, LANES))
        panels[:] = vectors.reshape(len(panels), LANES, width).swapaxes(1, 2)
        floors = np.where(np.arange(len(vectors)) < count, -np.inf, np.inf).astype("f4")
        values = (scores - users.constants[settled.row_numbers()]).astype("f4")
        heaps = Heaps(np.full((count, depth), -np.inf, "f4"), np.full((count, depth), ABSENT, "i4"))
        lengths = _lengths(vectors, self._items.cuts)
        find_best(
            Users(panels, lengths, floors, settled._replace(values=values)),
            self._items,
            heaps,
            np.empty(BLOCK, np.int32),
            aligned_zeros((BLOCK, LANES)),
        )
        order = np.lexsort((heaps.places, -heaps.scores))
        found, places = (np.take_along_axis(each, order, 1) for each in heaps)
        return Best(places.astype(np.int64), np.asarray(found + users.constants[:, None]))


def _cuts(width: int) -> Positions:
    """Each halves what is left of the product, while that is worth more than a look at a bound."""
    rests = [width >> n for n in range(_MOST_CUTS) if n < 2 or width >> n >= _SHORTEST_SPAN]
    return width - np.array([*rests, 0], np.int64)


def _lengths(vectors: Floats, cuts: Positions) -> Floats:
    parts = (vectors[:, cut:] for cut in cuts[:-1])
    return np.asarray(np.sqrt([np.einsum("ik,ik->i", part, part) for part in parts]) * _ROUNDING)
