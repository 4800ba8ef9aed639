"""The JSON of requests and answers. The OpenAPI description is drawn from these classes."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, ValidationError
from pydantic_core import core_schema

from linrank.errors import InputError

Columns = dict[str, Any]

_TEXT, _INTEGER = core_schema.str_schema(strict=True), core_schema.int_schema(strict=True)
# One message for a wrong value, where a plain union would give one for each of its members.
_ID_OR_COLUMNS = core_schema.union_schema(
    [_TEXT, _INTEGER, core_schema.dict_schema(), core_schema.float_schema(allow_inf_nan=False)],
    mode="left_to_right",
    custom_error_type="id_or_columns",
    custom_error_message="Input should be an id, or an object of columns",
)
# Trying the union on each candidate would take as long as ranking them, so plain lists go first.
_CANDIDATES = core_schema.union_schema(
    [core_schema.list_schema(each, fail_fast=True) for each in (_TEXT, _INTEGER, _ID_OR_COLUMNS)],
    mode="left_to_right",
)
IdOrColumns = Annotated[Any, GetPydanticSchema(lambda kind, handler: _ID_OR_COLUMNS)]
CandidateList = Annotated[list[Any], GetPydanticSchema(lambda kind, handler: _CANDIDATES)]


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, cache_strings="keys")


class _ListRequest(_Request):
    """Its fields are named as those of ``Query``."""

    candidates: CandidateList | None = Field(
        None, description="Ids, or columns with the id. By default, the catalogue."
    )
    top: int | None = Field(
        None, ge=1, description="By default, all the given candidates, or 10 of the catalogue."
    )
    exclude: CandidateList | None = Field(None, description="Ids to leave out.")
    where: Columns | None = Field(
        None,
        description="For item columns, a value, a list of values, or tests: in, not, min and max.",
    )
    max_per: dict[str, int] | None = Field(
        None, description="For item columns, the most items that may share a value."
    )


class RankRequest(_ListRequest):
    user: IdOrColumns | None = Field(None, description="An id, or columns. Null is a new user.")
    context: Columns | None = Field(None, description="Columns that hold for every candidate.")
    recent: CandidateList | None = Field(None, description="Ids of this visit, oldest first.")
    exclude_seen: bool | None = Field(
        None, description="Leave out what the user has had. Never the default with candidates."
    )


class SimilarRequest(_ListRequest):
    item: IdOrColumns = Field(description="An id or, as for a new item, columns.")


class PredictRequest(_Request):
    rows: list[Columns] = Field(fail_fast=True, description="Stored columns may be left out.")


class RankedItem(BaseModel):
    """Columns that the model shows, such as a title, come too."""

    model_config = ConfigDict(extra="allow")

    item: IdOrColumns
    score: float


class SimilarAnswer(BaseModel):
    items: list[RankedItem] = Field(description="Most alike first. A score is a cosine.")


class RankAnswer(BaseModel):
    items: list[RankedItem] = Field(description="Best first.")
    unknown_user: bool = Field(False, description="Present if training did not see the user.")


class PredictAnswer(BaseModel):
    scores: list[float] | list[list[float]] = Field(description="In the order of the rows.")
    classes: list[str] = Field([], description="Present if a row has a score for each class.")


class Health(BaseModel):
    status: str
    model: str = Field(description="lr, fm or ffm.")
    modified: str = Field(description="When the file of the model in use was written.")


class Refusal(BaseModel):
    detail: str = Field(description="The field at fault, and the remedy.")


Request = TypeVar("Request", bound=_Request)


def parse(kind: type[Request], body: bytes) -> Request:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        # The last attempt at a list of candidates is the most lenient.
        last = error.errors(include_url=False, include_input=False)[-1]
        field, *inner = last["loc"] or ["body"]
        places = "".join(f"[{place}]" for place in inner if isinstance(place, int))
        problem = last["msg"]
        if last["type"] == "extra_forbidden":
            problem = f"there is no such field; use {', '.join(kind.model_fields)}"
        raise InputError(f"{field!s:.100}{places}: {problem}") from None
