"""Business rules: which candidates a list may hold, and how many of a kind."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from linrank.errors import InputError, option_name
from linrank.features.catalog import Catalog
from linrank.features.columns import (
    Categories,
    ColumnSpec,
    Lists,
    Numbers,
    WeightedLists,
    listed,
    same_names,
)
from linrank.features.types import Record, column_of
from linrank.features.vocabulary import Vocabulary
from linrank.inference.candidates import Candidates, as_list, candidates_of
from linrank.inference.query import Query
from linrank.inference.screening import is_worth_screening
from linrank.kernels.ranking import keep_within_limits, pick_top
from linrank.kernels.rows import Codes, Doubles, Positions, Rows, concatenate_rows
from linrank.kernels.text import ABSENT
from linrank.models.model import Model

Mask = NDArray[np.bool_]
Screening = Callable[[Mask | None, int], Positions | None]

MOST_RULES = 64
DEEPER = 8  # When caps leave a list short, this many times the candidates are tried.
_SHORT_LIST = 128  # Up to here, keeping the best so far in order is the quickest way.
_NO_LIMIT = np.iinfo(np.int32).max
_FLAGS = {
    "true": [1, "true", "t", "T", "y", "Y", "yes", "Yes", "YES"],
    "false": [0, "false", "f", "F", "n", "N", "no", "No", "NO"],
}
_numbers = WeakKeyDictionary[Vocabulary, Doubles]()


class Caps(NamedTuple):
    """Candidates' groups, a row for each candidate and column, and how many of each may stay."""

    groups: Rows
    limits: Codes
    n_candidates: int

    def longest(self, allowed: Mask | None) -> int:
        """No list of these candidates can hold more."""
        lengths = [self.n_candidates]
        for starts in self.groups.offsets[:-1].reshape(-1, self.n_candidates):
            counts = np.bincount(self.groups.features.take(starts), allowed, len(self.limits))
            lengths.append(int(np.minimum(counts, self.limits).sum()))
        return min(lengths)

    def kept(self, orders: Positions, top: int) -> Positions:
        """For each order of candidates, the first ``top`` positions in it that stay; then −1."""
        kept = np.full((len(orders), top), ABSENT, np.int64)
        keep_within_limits(orders, self.groups, self.n_candidates, self.limits.copy(), kept)
        return kept


class Shortlist(NamedTuple):
    """A query's candidates, with its rules. ``allowed`` is None if all are."""

    candidates: Candidates
    allowed: Mask | None = None
    caps: Caps | None = None

    def without(self, unwanted: Mask) -> "Shortlist":
        return self._replace(
            allowed=~unwanted if self.allowed is None else self.allowed & ~unwanted
        )

    def best(
        self, score: Callable[[Candidates], Doubles], top: int | None, screen: Screening | None
    ) -> tuple[Positions, Doubles]:
        """The places and scores of the best candidates that the rules let through, best first.

        A ``screen`` may narrow the allowed candidates to a few, among which are the best.
        """
        if screen and top and (found := self._screened(score, top, screen)):
            return found
        scores = score(self.candidates)
        order = self._order(scores, top)
        return order, scores[order]

    def _screened(
        self, score: Callable[[Candidates], Doubles], top: int, screen: Screening
    ) -> tuple[Positions, Doubles] | None:
        depth = top if self.caps is None else DEEPER * top
        is_worthwhile = is_worth_screening(len(self.candidates.rows), depth)
        if not is_worthwhile or (places := screen(self.allowed, depth)) is None:
            return None
        scores = score(self.candidates.take(places))
        order = _best_first(scores, depth)
        if self.caps is not None:
            (kept,) = self.caps.kept(places[order][None], top)
            if ABSENT in kept:
                return None
            order = order[kept]
        return places[order], scores[order]

    def _order(self, scores: Doubles, top: int | None) -> Positions:
        if self.allowed is None and self.caps is None:
            return _best_first(scores, top)
        places = np.arange(len(scores)) if self.allowed is None else np.flatnonzero(self.allowed)
        scores = scores[places]
        if self.caps is None:
            return places[_best_first(scores, top)]
        depth = top = min(top or len(places), self.caps.longest(self.allowed))
        while True:
            order = places[_best_first(scores, depth := depth * DEEPER)]
            (kept,) = self.caps.kept(order[None], top)
            if ABSENT not in kept or depth >= len(places):
                return order[kept[kept != ABSENT]]


def shortlist_of(query: Query, model: Model, items: Catalog, request: Record) -> Shortlist:
    top = query.top
    if top is not None and not (isinstance(top, int | Integral) and top >= 1):
        raise InputError(f"top is {top!r}; give a whole number, 1 or more")
    where, max_per = _by_column("where", query.where), _by_column("max_per", query.max_per)
    try:
        chosen = candidates_of(query.candidates, model, items, request, [*where, *max_per])
    except InputError as error:
        raise InputError(f"candidates: {error}") from None
    if not ((where or max_per or query.exclude is not None) and len(chosen.rows)):
        return Shortlist(chosen)

    shortlist, rule = Shortlist(chosen), "exclude"
    try:
        if query.exclude is not None:
            spec = model.schema.columns[items.id_column]
            shortlist = shortlist.without(_has_id(chosen, items, spec, as_list(query.exclude)))
        rule = "where"
        for name, condition in where.items():
            shortlist = shortlist.without(~_meets(*_column(name, chosen, model, items), condition))
        rule = "max_per"
        capped = [(*_column(name, chosen, model, items), most) for name, most in max_per.items()]
        return shortlist._replace(caps=_caps(capped, len(chosen.rows))) if capped else shortlist
    except InputError as error:
        raise InputError(f"{option_name(rule)}: {error}") from None


def _by_column(rule: str, given: Any) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise InputError(f"{rule} is {given!r:.40}; give a mapping from the names of item columns")
    if len(given) > MOST_RULES:
        raise InputError(f"{rule} names {len(given):,} columns; give {MOST_RULES} at most")
    return given


def _has_id(chosen: Candidates, items: Catalog, spec: ColumnSpec, ids: list[Any]) -> Mask:
    rows = items.rows_of_values(ids, spec)
    mask = items.are_among(chosen.rows, rows)
    # New items share one row of the catalogue.
    if items.unknown in rows and len(new := np.flatnonzero(chosen.rows == items.unknown)):
        mask[new] = _is_among(column_of([chosen.ids[p] for p in new.tolist()], spec), spec, ids)
    return mask


def _column(typed: str, chosen: Candidates, model: Model, items: Catalog) -> tuple[Any, ColumnSpec]:
    """The candidates' values, as given or else as stored, and how to read one like them."""
    given = {} if chosen.given is None else chosen.given.columns
    names = list(dict.fromkeys([items.id_column, *items.table.columns, *given]))
    if not (found := same_names(typed, names)):
        raise InputError(
            f"items have no column {typed!r:.60}, only {listed(names)}; "
            "give it with the candidates, or keep it in the model with --show"
        )
    name = found[0]
    spec = model.schema.columns.get(name)
    if name in given:
        column = given[name]
    elif name != items.id_column:
        column = items.column_at(name, chosen.rows)
    elif chosen.ids is items.ids:
        column = Categories(items.ids, chosen.rows.astype(np.int32))
    else:  # New items share one row of the catalogue.
        column = column_of(list(chosen.ids), model.schema.columns[name])
    kinds = {Categories: "category", Numbers: "number", Lists: "tags", WeightedLists: "tags"}
    if type(column) not in kinds:
        raise InputError(f"{name!r} holds no categories, tags or numbers; choose another column")
    return column, spec or ColumnSpec(name, kinds[type(column)])


def _meets(column: Any, spec: ColumnSpec, condition: Any) -> Mask:
    if not isinstance(condition, Mapping):
        condition = {"in": condition}
    mask = np.ones(len(column), bool)
    for test, value in condition.items():
        if test in ("in", "not"):
            mask &= _is_among(column, spec, _with_flags(as_list(value), column)) == (test == "in")
        elif test not in ("min", "max"):
            raise InputError(f"{spec.name!r} has the test {test!r:.40}; use in, not, min or max")
        else:
            numbers, kind = _as_numbers(column, spec)
            if np.isnan(bound := column_of([value], kind).values[0]):
                raise InputError(f"the {test} of {spec.name!r} is empty; give one, or leave it out")
            mask &= numbers >= bound if test == "min" else numbers <= bound
    return mask


def _as_numbers(column: Any, spec: ColumnSpec) -> tuple[Doubles, ColumnSpec]:
    """A column that is only shown is stored as text, whatever it holds."""
    if isinstance(column, Numbers):
        return column.values, spec
    kind = ColumnSpec(spec.name, "number")
    if isinstance(column, Categories):
        with suppress(InputError):
            if column.values not in _numbers:
                _numbers[column.values] = column_of(column.values.strings(), kind).values
            return _numbers[column.values].take(column.codes), kind
    raise InputError(f"{spec.name!r} is no column of numbers or times; list the values to keep")


def _with_flags(values: list[Any], column: Any) -> list[Any]:
    """True and false, in the ways that tables spell them."""
    n_spellings = 1 if isinstance(column, Numbers) else None
    spelled = (_FLAGS.get(str(value).lower(), [value])[:n_spellings] for value in values)
    return [each for spellings in spelled for each in spellings]


def _is_among(column: Any, spec: ColumnSpec, values: list[Any]) -> Mask:
    """Whether each row has one of the values. For a list, any of its tags will do."""
    wanted = column_of(values, spec)
    if isinstance(column, Numbers):
        is_missing = np.isnan(column.values) & np.isnan(wanted.values).any()
        return np.asarray(np.isin(column.values, wanted.values) | is_missing)
    own, wanted = (column.items, wanted.items) if isinstance(column, Lists) else (column, wanted)
    flags = np.zeros(len(own.values) + 1, bool)  # The last is for values that no row has.
    flags[own.values.search(wanted.keys())] = True
    if isinstance(column, Lists):
        return np.logical_or.reduceat(flags[own.codes], column.offsets[:-1])
    return flags.take(own.codes)


def _caps(capped: list[tuple[Any, ColumnSpec, Any]], count: int) -> Caps:
    groups, limits = [], np.empty(0, np.int32)
    for column, spec, most in capped:
        if isinstance(most, bool) or not (isinstance(most, Integral) and int(most) >= 1):
            raise InputError(f"{spec.name!r} has {most!r:.40}; give a whole number, 1 or more")
        offsets = column.offsets if isinstance(column, Lists) else np.arange(count + 1)
        codes, is_named = _coded(column.items if isinstance(column, Lists) else column)
        # Items with no brand are not of one brand.
        own = np.where(is_named, min(int(most), _NO_LIMIT), _NO_LIMIT).astype(np.int32)
        groups.append(Rows(offsets, codes + np.int32(len(limits)), None))
        limits = np.concatenate([limits, own])
    return Caps(concatenate_rows(groups), limits, count)


def _coded(column: Categories | Numbers) -> tuple[Codes, Mask]:
    """A code for each row, and which codes are not for a missing value."""
    if isinstance(column, Categories):
        return column.codes, column.values.filled
    values, codes = np.unique(column.values, return_inverse=True)
    return codes.astype(np.int32), ~np.isnan(values)


def _best_first(scores: Doubles, top: int | None) -> Positions:
    """Ties keep the order in which the candidates came."""
    if top and top <= _SHORT_LIST:
        best = np.empty(top, np.int64)
        if (count := pick_top(scores, best)) == min(top, len(scores)):
            return best[:count]
    costs = -scores
    if not top or top >= len(costs):
        order = costs.argsort()  # Several times as quick as a stable sort, and the same if untied.
        ordered = costs[order]
        return costs.argsort(kind="stable") if (ordered[1:] == ordered[:-1]).any() else order
    contenders = (costs <= np.partition(costs, top - 1)[top - 1]).nonzero()[0]
    return contenders[costs[contenders].argsort(kind="stable")[:top]]
