"""How alike items are: the cosine between the sums of their features' latent vectors."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from linrank.errors import InputError
from linrank.features.catalog import Catalog
from linrank.features.encoding import FieldGroups, TableEncoding
from linrank.inference.candidates import Candidates, candidates_of
from linrank.inference.query import checked_context
from linrank.inference.screening import LazyScreen, Screen
from linrank.kernels.ranking import add_dots
from linrank.kernels.rows import Doubles, Floats, Positions
from linrank.models.model import Model
from linrank.runtime import parallel_map, spans

_BLOCK_ROWS = 1 << 15


class Similarity:
    """An item's id and its columns count. Its history, which says how it sells, does not."""

    def __init__(self, model: Model, items: Catalog, n_jobs: int | None) -> None:
        encoding, weights = model.encoding, model.weights
        assert isinstance(encoding, TableEncoding)
        others, self._fields, _ = FieldGroups.of(encoding, items.with_ids.columns.keys())
        # An FFM has vectors for each other field. Those for the user's id hold what users like.
        of_user = [n for n in others.numbers if encoding.columns_of(n) == {model.schema.user}]
        self._split = weights.family.split(weights, of_user or others.numbers, self._fields.numbers)
        if not self._split.width:
            raise InputError(
                "this model has no latent vectors to compare items by; train it with --model fm"
            )
        self._model, self._items, self._n_jobs = model, items, n_jobs
        self._screen = LazyScreen()
        self._is_telling = np.ones(encoding.n_features, np.float32)
        self._is_telling[encoding.starts[:-1]] = 0  # To be rare is not to be alike.

    def warm(self) -> None:
        """Load the kernels. The items are prepared when first asked for, which may be never."""
        rows = np.zeros(1, np.int64)
        vectors = self._directions(Candidates(rows, None))
        add_dots(vectors, rows, vectors[0], np.zeros(1))
        Screen(vectors, np.zeros(1)).contenders(vectors[0], None, 1)

    @cached_property
    def _stored(self) -> Floats:
        blocks = spans(self._items.table.n_rows, _BLOCK_ROWS)
        chosen = (Candidates(np.arange(*span), None) for span in blocks)
        return np.concatenate(parallel_map(self._directions, chosen, self._n_jobs))

    @cached_property
    def _is_blank(self) -> NDArray[np.bool_]:
        return np.asarray(~self._stored[: self._items.listed].any(axis=1))

    def _new_screen(self) -> Screen:
        return Screen(self._stored[: self._items.listed], np.zeros(self._items.listed))

    def locate(self, item: Any) -> tuple[int, Floats]:
        """The row and direction of an id, or of a mapping of columns with or without one."""
        items = self._items
        if isinstance(item, Mapping):
            item = {items.id_column: None, **checked_context(self._model, item, "the item")}
        chosen = candidates_of([item], self._model, items, {})
        row = int(chosen.rows[0])
        if chosen.given is None and row == items.unknown:
            raise InputError(
                f"the model does not know the item {chosen.ids[0]!r:.60}; check the id, or give "
                "the item's columns"
            )
        direction = self._stored[row] if chosen.given is None else self._directions(chosen)[0]
        if not direction.any():
            raise InputError(
                f"the model has learnt too little of the item {chosen.ids[0]!r:.60} to compare "
                "it; train with more of its rows, or with columns that describe it"
            )
        return row, direction

    def left_out(self, row: int) -> NDArray[np.bool_]:
        """Of the listed items: this one, and those of which nothing is learnt."""
        mask = self._is_blank.copy()
        mask[row : row + 1] = True
        return mask

    def contenders(
        self, direction: Floats, allowed: NDArray[np.bool_] | None, top: int
    ) -> Positions | None:
        screen = self._screen.get(self._new_screen)
        return None if screen is None else screen.contenders(direction, allowed, top)

    def cosines(self, direction: Floats, chosen: Candidates) -> Doubles:
        """They are 0 for candidates of which nothing is learnt."""
        vectors, rows = self._stored, chosen.rows
        if chosen.given is not None and not self._fields.columns.isdisjoint(chosen.given.columns):
            vectors, rows = self._directions(chosen), np.arange(len(rows))
        cosines = np.zeros(len(rows))
        add_dots(vectors, rows, direction, cosines)
        return np.maximum(np.minimum(cosines, 1, out=cosines), -1, out=cosines)

    def directions(self, rows: Positions) -> Floats:
        """Unit vectors for these rows of the catalogue."""
        return self._directions(Candidates(rows, None))

    def to_several(self, rows: Positions, weights: Doubles, chosen: Candidates) -> Doubles:
        """A weighted sum of the cosines with these items."""
        summed = np.einsum("i,ik->k", weights.astype(np.float32), self._stored[rows])
        length = float(np.linalg.norm(summed)) or 1.0
        return length * self.cosines(summed / np.float32(length), chosen)

    def _directions(self, chosen: Candidates) -> Floats:
        table = self._fields.stored(self._items, chosen.rows)
        if chosen.given is not None:
            table = table.with_columns(chosen.given.columns)
        rows = self._fields.transform(table)
        rows = rows._replace(values=rows.dense_values() * self._is_telling[rows.features])
        vectors = self._split.right(rows).vectors
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.divide(vectors, lengths, out=vectors, where=lengths > 0)
