"""The JSON of ``POST /events``."""

from pydantic import BaseModel, Field

from linrank.errors import InputError
from linrank.serve.messages import Columns, _Request


class EventsRequest(_Request):
    rows: list[Columns] = Field([], fail_fast=True, description="As in the training log.")
    users: list[Columns] = Field([], fail_fast=True, description="The id, and what is new.")
    items: list[Columns] = Field([], fail_fast=True, description="The id, and what is new.")


class EventsAnswer(BaseModel):
    accepted: int = Field(description="Rows, users and items. They are in the log.")
    position: int = Field(description="An answer whose Linrank-Position reaches this has them.")
    repeated: bool = Field(description="The key came before, so nothing was written again.")


class KeyReusedError(InputError):
    """An idempotency key that came before, with another body."""
