"""Finding which rows were shown together, and the columns that only number requests or sessions."""

import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from linrank import defaults
from linrank.features.columns import ColumnSpec, Schema, Table, check_requests, mixed
from linrank.features.history import earliest, times_of
from linrank.features.target import LabelledRows
from linrank.features.vocabulary import KeyIndex
from linrank.kernels.rows import Codes, Doubles, Positions, count_codes
from linrank.metrics.per_user import has_several_labels
from linrank.training.dataset import Chunks, Dataset

START = "request(start)"  # A column of a log that ``has_starts``.
_SAMPLE_ROWS = 50_000
_SESSION_ID = re.compile(
    r"(^|[ _.-])(request|req|impression|impr|imp|session|sess|visit|page_?view|srch|search|trace)"
    r"[ _.-]?(id|uuid|guid)$|^(request|impression|session)$",
    re.IGNORECASE,
)


def form_lists(log: Dataset, user: str, item: str, time: str) -> bool:
    """Whether rows that share a user and a time plainly are lists, from which the user chose."""
    requests, items, labels = _sample(log, [user, time], [item])
    codes, sizes = _numbered(requests)
    if len(sizes) < defaults.FEWEST_REQUESTS:
        return False
    is_listed = sizes[codes] > 1
    is_chosen = has_several_labels(codes, labels)
    return bool(
        is_listed.mean() >= defaults.CLEAR_MAJORITY
        and len(_numbered(requests + items)[1]) >= defaults.CLEAR_MAJORITY * len(items)
        and np.count_nonzero(is_chosen) >= defaults.FEWEST_REQUESTS
    )


def position_among(log: Dataset, specs: Sequence[ColumnSpec], request: list[str]) -> str | None:
    """A column of numbers that is named as a position, and differs within each request."""
    for spec in specs:
        if spec.kind == "number" and spec.name.casefold() in ("position", "pos"):
            requests, places, _ = _sample(log, request, [spec.name])
            if len(_numbered(requests + places)[1]) >= defaults.CLEAR_MAJORITY * len(places):
                return spec.name
    return None


def passing_ids(log: Dataset, specs: Sequence[ColumnSpec], roles: dict[str, str]) -> list[str]:
    """The columns that number requests or visits. No value of one comes again, so none teaches."""
    found = []
    for spec in specs:
        is_named = bool(_SESSION_ID.search(spec.name))
        may_be_one = spec.kind == "category" and {"user", "time"} <= roles.keys()
        if spec.kind in ("category", "number") and (is_named or may_be_one):
            found += [spec.name] * _is_session_id(log, spec.name, roles, is_named)
    return found


def request_starts(log: Dataset, schema: Schema) -> Callable[[Table], Doubles]:
    """The time of the first row of each row's request, or −∞ if that has none."""
    names = schema.request
    if not names or schema.time in names:
        return lambda table: np.nan_to_num(times_of(table, schema), nan=-np.inf)
    if log.has_starts:
        return lambda table: table[START].values
    return first_times(log, names, schema)


def first_times(log: Dataset, names: list[str], schema: Schema) -> Callable[[Table], Doubles]:
    """For each row, the log's first time among the rows that agree with it in these columns."""

    def merge(parts: Iterable[tuple[Positions, Doubles]]) -> tuple[Positions, Doubles]:
        return earliest(*map(np.concatenate, zip(*parts, strict=True)))[1:]

    def work(chunks: Chunks) -> tuple[Positions, Doubles]:
        return merge(earliest(r.table.keys(names), times_of(r.table, schema))[1:] for r in chunks)

    keys, starts = log.reduce(work, merge)
    index, starts = KeyIndex(keys), np.nan_to_num(starts, nan=-np.inf)
    return lambda table: starts[index.find(table.keys(names))]


def require_requests(log: Dataset, column: str) -> None:
    """Refuse a log in which some row has no request."""

    def check(chunks: Chunks) -> bool:
        for rows in chunks:
            check_requests(rows.table, column)
        return True

    log.reduce(check, all)


def is_shared(log: Dataset, request: str, user: str) -> bool:
    """Whether request ids are used again for other users, as counters are."""
    requests, users, _ = _sample(log, [request], [user])
    return _spans_users(requests, users)


def _spans_users(keys: Positions, users: Positions) -> bool:
    n_keys, n_pairs = (len(KeyIndex(each).keys) for each in (keys, keys + mixed(users)))
    return n_pairs > defaults.MOST_USERS_PER_REQUEST * n_keys


def _is_session_id(log: Dataset, name: str, roles: dict[str, str], is_named: bool) -> bool:
    """Each value is one user's. Unless it is so named, it is short-lived, and users have many."""
    others = [roles[role] for role in ("user", "time") if role in roles]
    keys, *columns, _ = _sample(log, [name] if is_named else others[:1], [name, *others])[1:]
    codes, sizes = _numbered(keys)
    if len(sizes) < defaults.FEWEST_REQUESTS:
        return False
    if "user" not in roles:
        return bool(np.median(sizes[codes]) <= defaults.MOST_REQUEST_ROWS)
    users = columns[0]
    is_personal = not _spans_users(keys, users)
    if is_named:
        return is_personal
    times = np.nan_to_num(columns[1].view(np.float64))
    firsts, lasts = np.full(len(sizes), np.inf), np.full(len(sizes), -np.inf)
    np.minimum.at(firsts, codes, times)
    np.maximum.at(lasts, codes, times)
    longest = min(defaults.LONGEST_VISIT, defaults.LONGEST_VISIT_SHARE * np.ptp(times))
    is_brief = lasts - firsts <= longest
    return bool(
        is_personal
        and (is_brief & (sizes > 1))[codes].mean() >= defaults.CLEAR_MAJORITY
        and len(sizes) * defaults.CLEAR_MAJORITY > _numbered(users)[1].size
    )


def _sample(log: Dataset, together: list[str], names: list[str]) -> list[np.ndarray]:
    """The keys of some whole groups of rows, their keys in the named columns, and their labels."""
    one_in = 1 + log.n_rows // _SAMPLE_ROWS

    def extract(rows: LabelledRows) -> list[np.ndarray]:
        keys = rows.table.keys(together)
        chosen = np.flatnonzero(keys % one_in == 0)
        return [
            keys[chosen],
            *(rows.table[n].take(chosen).keys() for n in names),
            rows.labels[chosen],
        ]

    return log.collect(extract)


def _numbered(keys: Positions) -> tuple[Codes, Positions]:
    codes, firsts = KeyIndex().add(keys)
    return codes, count_codes(codes, len(firsts))
