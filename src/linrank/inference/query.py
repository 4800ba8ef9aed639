"""What a caller asks of a ranking: the same from Python, the command line and HTTP."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from linrank.errors import InputError
from linrank.features.columns import folded_name
from linrank.features.types import Record
from linrank.models.model import Model

_SHORTEST_NAME, _SHORT_NAME, _LONGEST_NAME = 3, 5, 100


class Query(NamedTuple):
    """``Ranker.rank`` says what each part means. They are checked where they are used."""

    user: Any = None
    candidates: Any = None
    context: Record | None = None
    top: int | None = None
    exclude_seen: bool | None = None
    exclude: Any = None
    where: Mapping[str, Any] | None = None
    max_per: Mapping[str, int] | None = None
    recent: Any = None

    def leaves_out_seen(self, model: Model) -> bool:
        """Candidates that the caller lists are dropped only if that is asked for."""
        by_default = self.candidates is None and model.positives_only and not model.keeps_seen
        leaves_out = by_default if self.exclude_seen is None else self.exclude_seen
        if leaves_out and model.seen is None:
            raise InputError(
                "this model does not know what users have had, so cannot exclude seen items; "
                "train it with --user"
            )
        return leaves_out


def checked_context(model: Model, context: Record | None, called: str = "context") -> Record:
    """The context, with its keys spelled as the model's columns. A slip in one is refused."""
    if context is None:
        return {}
    if not isinstance(context, dict | Mapping):
        raise InputError(f"context is {context!r:.40}; give a mapping of columns to values")
    if context.keys() <= model.schema.columns.keys():
        return context
    (context,) = model.respelled([context])
    ignored = set(map(folded_name, model.schema.header))
    strange = [str(key) for key in context if key not in model.schema.columns]
    _refuse_slips(
        [key for key in strange if folded_name(key) not in ignored],
        [name for name in model.inputs if name not in context],
        called,
    )
    return context


def _refuse_slips(keys: Collection[str], names: Collection[str], called: str) -> None:
    """A slip is one letter added, dropped, changed or moved. It is no slip to say c2 for c1."""
    meant = {form: name for name in names for form in _forms(name)} if keys else {}
    for key in keys:
        if name := next(filter(None, map(meant.get, _forms(key))), None):
            raise InputError(
                f"{called} has {key!r}, which is no column; did you mean {name!r}? "
                "Correct it, or leave it out"
            )


def _forms(name: str) -> list[str]:
    """Its letters, and those less any one. A short name keeps its first: page is not age."""
    text = re.sub(r"[\W_]", "", name[:_LONGEST_NAME].casefold())
    first = len(text) if len(text) < _SHORTEST_NAME else len(text) < _SHORT_NAME
    places = (place for place in range(first, len(text)) if not text[place].isdigit())
    return [text, *(text[:place] + text[place + 1 :] for place in places)]
