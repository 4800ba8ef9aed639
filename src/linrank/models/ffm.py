"""The field-aware factorization machine: each feature has a latent vector for each field.

Its ``factors`` are its blocks, packed as ``kernels.ffm`` describes.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from linrank import defaults
from linrank.config import Task
from linrank.kernels.ffm import Ffm, ffm_model, packed_places, packed_shape
from linrank.kernels.libsvm import FIELD_BITS
from linrank.kernels.linear import add_vectors
from linrank.kernels.ranking import WORD_BITS, add_gains, ffm_left, field_gains, mark_features
from linrank.kernels.rows import Codes, Doubles, Floats, Positions, Rows, side_by_side
from linrank.kernels.simd import LANES, QUAD, aligned_zeros
from linrank.models.family import Embeddings, Extras, Family, Left, Split, Weights
from linrank.runtime import spans

MAX_FIELDS = 1 << FIELD_BITS
_SCRATCH_FLOATS = 1 << 22


class FfmFamily(Family):
    name, online, is_field_aware = "ffm", defaults.FFM, True

    def kernel_model(self, slots: Any, outputs: int, blocks: Any, rank: int, fields: Any) -> Ffm:
        return ffm_model(slots, blocks, rank, fields)

    def split(self, weights: Weights, left: Sequence[int], right: Sequence[int]) -> Split:
        return _FfmSplit(weights, left, right)

    def refusal(self, task: Task, fields: Codes | None) -> str | None:
        if task == "multiclass":
            return "FFM takes two classes or a number; for several classes, use FM or LR"
        if fields is None:
            return "FFM needs the field of each feature, as in a libffm file; or use FM"
        n_fields = fields.max(initial=0) + 1
        return (
            f"{n_fields} fields pass the limit of {MAX_FIELDS}; use FM"
            if n_fields > MAX_FIELDS
            else None
        )

    def objection(self, n_features: int, fields: Codes | None, rank: int | None) -> str | None:
        if (n_fields := 1 if fields is None else int(fields.max()) + 1) < 3:
            return "needs three or more fields to differ from FM"
        if n_fields > defaults.MOST_FFM_FIELDS:
            return f"would be slow with {n_fields} fields"
        n_bytes = 4 * math.prod(
            packed_shape(n_features, n_fields, rank or self.online.rank or 1, 1)
        )
        return f"would take {n_bytes / 1e9:.1f} GB" if n_bytes > defaults.MOST_FFM_BYTES else None

    def block_shape(
        self, n_features: int, outputs: int, rank: int, n_fields: int, planes: int
    ) -> tuple[int, int, int]:
        return packed_shape(n_features, n_fields, rank, planes)

    def live_places(self, n_fields: int, rank: int) -> Positions:
        """Lanes for absent fields may be other than zero too, since they meet only zeros."""
        return packed_places(-(-n_fields // QUAD) * QUAD, rank)[0].ravel()

    def stored(self, blocks: Floats, outputs: int) -> Floats:
        return blocks

    def vectors(self, weights: Weights, features: Any = slice(None)) -> Floats:
        assert weights.fields is not None
        blocks, fields = weights.blocks[:, features], weights.fields[features]
        vectors = np.empty((len(fields), weights.n_fields, weights.rank), np.float32)
        for block, places in enumerate(packed_places(weights.n_fields, weights.rank)):
            members = np.flatnonzero(fields // QUAD == block)
            planes, within = np.divmod(places, blocks.shape[2])
            vectors[members] = blocks[planes, members[:, None, None], within]
        return vectors

    def from_vectors(self, vectors: Floats, fields: Any) -> Floats:
        n_features, n_fields, rank = vectors.shape
        blocks = aligned_zeros(packed_shape(n_features, n_fields, rank, planes=1))
        for block, places in enumerate(packed_places(n_fields, rank)):
            members = np.flatnonzero(fields // QUAD == block)
            blocks[0, members[:, None, None], places] = vectors[members]
        return blocks


class _FfmSplit(Split):
    """A row's vector holds Σ xᵢvᵢ for each pair of a left field and a right field.

    Those take kilobytes, so right rows are kept as they are, and meet the factors when scored.
    """

    def __init__(self, weights: Weights, left: Sequence[int], right: Sequence[int]) -> None:
        self._weights, self._blocks = weights, weights.blocks
        self._left, self._right, self.width = (
            list(left),
            list(right),
            weights.rank * len(left) * len(right),
        )
        if self.width:
            place_of_field = np.zeros(weights.n_fields, np.int32)
            for fields in (self._left, self._right):
                place_of_field[fields] = np.arange(len(fields))
            self._places = place_of_field[weights.fields]
            self._picks = self._pick(self._left, self._right), self._pick(self._right, self._left)

    def request(self, row: Rows) -> Left:
        """Its vector is the query of ``field_gains``."""
        if not self.width:
            return super().request(row)
        lines, sources, spots = self._query_layout
        query = np.zeros(lines.size * LANES, np.float32)
        ffm_left(row, self._blocks, self._places, sources, spots, query)
        return Left(self._weights.score(row), query)

    def prepare(self, rows: Rows) -> Embeddings:
        return Embeddings(self._constants(rows), np.empty((rows.n_rows, 0), np.float32), rows)

    def _add_pairs(self, left: Left, right: Embeddings, chosen: Positions, out: Doubles) -> None:
        """Candidates share most of their features, so each distinct one meets ``left`` once."""
        assert right.rows is not None
        lines = self._query_layout[0]
        marks = np.zeros(len(self._places) // WORD_BITS + 1, np.uint64)
        before = np.empty(len(marks), np.int32)
        count = mark_features(right.rows, chosen, marks, before)
        features, gains = np.empty(count, np.int32), np.empty(count, np.float32)
        field_gains(marks, self._blocks, self._places, lines, left.vector, features, gains)
        add_gains(right.rows, chosen, marks, before, gains, out)

    def _add_extras(
        self, left: Left, right: Embeddings, chosen: Positions, extras: Extras, out: Doubles
    ) -> None:
        """Right rows that have any are joined with them, and scored anew."""
        assert right.rows is not None
        joined = side_by_side(right.rows.take(chosen[extras.places]), extras.rows)
        out[extras.places] = self.scores(left, self.prepare(joined), np.arange(joined.n_rows))

    @cached_property
    def _query_layout(self) -> tuple[Positions, Positions, Positions]:
        """The ``lines`` of ``field_gains``, and the ``sources`` and ``spots`` of ``ffm_left``."""
        plane_size, shape = self._blocks[0].size, (len(self._left), -1)
        planes, within = self._packed(self._left, self._right)
        sources = (planes * plane_size + within).reshape(shape)
        planes, within = self._packed(self._right, self._left)
        starts = planes * plane_size + within // LANES * LANES
        # Only these lines of a right feature hold numbers for left fields. All have as many.
        lines = np.array([np.unique(each) for each in starts])
        numbers = np.array(
            [own.searchsorted(each) for own, each in zip(lines, starts, strict=True)]
        )
        numbers += np.arange(len(lines))[:, None, None] * lines.shape[1]
        spots = (numbers * LANES + within % LANES).swapaxes(0, 1).reshape(shape)
        return lines, np.ascontiguousarray(sources), np.ascontiguousarray(spots)

    def _vectors(self, rows: Rows, is_right: bool) -> Floats:
        vectors, blocks = super()._vectors(rows, is_right), self._blocks
        if not self.width:
            return vectors
        shape = len(blocks), len(self._right if is_right else self._left), blocks.shape[2]
        picks = self._picks[1].swapaxes(0, 1) if is_right else self._picks[0]
        for start, stop in spans(rows.n_rows, 1 + _SCRATCH_FLOATS // math.prod(shape)):
            sums = np.zeros((shape[0], stop - start, *shape[1:]), np.float32)
            rest = rows._replace(offsets=rows.offsets[start:])
            for plane, plane_sums in zip(blocks, sums, strict=True):
                add_vectors(rest, plane, self._places, plane_sums)
            vectors[start:stop] = sums.swapaxes(0, 1).reshape(stop - start, -1)[:, picks.ravel()]
        return vectors

    def _pick(self, own: list[int], other: list[int]) -> Positions:
        """As [own, other, rank]: where a number lies among sums indexed [plane, own, floats]."""
        width = self._blocks.shape[2]
        planes, within = self._packed(own, other)
        return np.asarray((planes * len(own) + np.arange(len(own))[:, None, None]) * width + within)

    def _packed(self, own: list[int], other: list[int]) -> tuple[Positions, Positions]:
        """As [own, other, rank]: each number's plane, and its place in a feature's run there."""
        weights = self._weights
        places = packed_places(weights.n_fields, weights.rank)[np.array(own) // QUAD][:, other]
        return np.divmod(places, self._blocks.shape[2])
