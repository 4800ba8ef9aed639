"""The HTTP interface.

Handlers run on the event loop: a ranking takes less time than handing it to a thread would.
"""

import re
from collections.abc import Awaitable, Callable
from hmac import compare_digest
from time import perf_counter
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from linrank import __version__
from linrank.errors import InputError
from linrank.io.events.log import EventLogError
from linrank.serve import messages
from linrank.serve.batches import EventsAnswer, EventsRequest, KeyReusedError
from linrank.serve.metrics import Metrics
from linrank.serve.service import Answer, Service, TooLargeError
from linrank.serve.settings import ServerSettings

_LOCAL_HOST = re.compile(r"(localhost|127(\.\d+){3}|\[::1\])(:\d+)?", re.IGNORECASE)
_OPTION = re.compile(r"^--([a-z-]+:)")  # A message starts with what is at fault: here, a JSON key.


def _described(refusals: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    return {code: {"model": messages.Refusal, "description": why} for code, why in refusals.items()}


_REFUSALS = _described(
    {
        401: "The token is missing or wrong.",
        403: "A server with no token was addressed by a name other than loopback's.",
        413: "The body, or the number of candidates or rows, is over its limit.",
        422: "The request is malformed, or lacks a column.",
    }
)
_EVENT_REFUSALS = _described(
    {
        409: "The Idempotency-Key came before, with another body.",
        415: "The body is not declared as JSON.",
        503: "The event log cannot be written. Send the batch again, with the same key.",
    }
)
_STATUSES: dict[type, int] = {TooLargeError: 413, KeyReusedError: 409}


class Endpoints:
    """An ASGI app. It answers with ``service``, which another thread may replace at any moment."""

    def __init__(self, service: Service, settings: ServerSettings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._posts = {"/rank": self.rank, "/similar": self.similar, "/predict": self.predict}
        self._intake = None
        if settings.events is not None:
            from linrank.serve.intake import Intake  # It imports training, which ranking need not.

            self._intake = Intake(service, settings, metrics)
            self._posts["/events"] = self.events
        self._app = self._described_app()
        self.swap(service)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Scoring skips FastAPI's middleware and routing, which take as long as a ranking."""
        if scope["method"] == "POST" and (endpoint := self._posts.get(scope["path"])):
            response = await endpoint(Request(scope, receive))
            await response(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def swap(self, service: Service) -> None:
        self.service = service
        self._metrics.note(applied=service.mark.events)

    def _described_app(self) -> FastAPI:
        # The pages that FastAPI would add load their scripts from other hosts.
        app = FastAPI(title="linrank", version=__version__, docs_url=None, redoc_url=None)
        for path, endpoint, request, answer in (
            ("/rank", self.rank, messages.RankRequest, messages.RankAnswer),
            ("/similar", self.similar, messages.SimilarRequest, messages.SimilarAnswer),
            ("/predict", self.predict, messages.PredictRequest, messages.PredictAnswer),
        ):
            app.post(
                path, response_model=answer, responses=_REFUSALS, openapi_extra=_takes(request)
            )(endpoint)
        if self._intake is not None:
            described: Any = {
                "response_model": EventsAnswer,
                "openapi_extra": _takes(EventsRequest),
            }
            app.post("/events", responses=_REFUSALS | _EVENT_REFUSALS, **described)(self.events)
        app.get("/health", response_model=messages.Health)(self.health)
        app.get("/metrics", response_class=Response)(self.metrics)
        if self._settings.token is not None:
            description = app.openapi()  # FastAPI keeps this dict, and serves it.
            scheme = {"type": "http", "scheme": "bearer"}
            description["components"]["securitySchemes"] = {"token": scheme}
            description["security"] = [{"token": []}]
            description["paths"]["/health"]["get"]["security"] = []
        return app

    async def rank(self, request: Request) -> Response:
        """Order candidates for a user, best first."""
        return await self._answer("rank", request, messages.RankRequest, Service.rank)

    async def similar(self, request: Request) -> Response:
        """The items most like one item."""
        return await self._answer("similar", request, messages.SimilarRequest, Service.similar)

    async def predict(self, request: Request) -> Response:
        """Score rows."""
        return await self._answer("predict", request, messages.PredictRequest, Service.predict)

    async def events(self, request: Request) -> Response:
        """Log rows, and new or changed users and items. A retry repeats its Idempotency-Key."""
        return await self._counted("events", request, self._log)

    async def health(self) -> Response:
        """The server listens only once its model is warm, so any answer means that it is ready."""
        service = self.service
        return _json(service.health(), headers=service.headers)

    async def metrics(self, request: Request) -> Response:
        """Requests, latency and the share of unseen ids, in Prometheus's text format."""
        return self._denial(request) or Response(
            generate_latest(self._metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4
        )

    async def _answer(
        self, endpoint: str, request: Request, kind: Any, work: Callable[..., Answer]
    ) -> Response:
        async def respond(request: Request) -> Response:
            parsed = messages.parse(kind, await _body(request, self._settings.max_body))
            service = self.service
            answer = work(service, parsed, self._settings.max_candidates)
            self._metrics.count_ids(answer.ids)
            return _json(answer.body, headers=service.headers)

        return await self._counted(endpoint, request, respond)

    async def _counted(
        self, endpoint: str, request: Request, respond: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        started, status = perf_counter(), 500
        try:
            try:
                response = self._denial(request) or await respond(request)
            except InputError as error:
                code = _STATUSES.get(type(error), 422)
                detail = _OPTION.sub(lambda found: found[1].replace("-", "_"), str(error))
                response = _json({"detail": detail}, code, self.service.headers)
            status = response.status_code
            return response
        finally:
            self._metrics.count_request(endpoint, status, perf_counter() - started)

    async def _log(self, request: Request) -> Response:
        assert self._intake is not None
        headers = request.headers
        # A page may send a form or text to any address, unasked. JSON needs the server's consent.
        if self._settings.token is None and "origin" in headers:
            return _json({"detail": "Origin: a web page may not post; send from a server"}, 403)
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return _json({"detail": "Content-Type: send it as application/json"}, 415)
        try:
            with self._intake.room(int(headers.get("content-length", self._settings.max_body))):
                body, service = await _body(request, self._settings.max_body), self.service
                answer = await self._intake.take(service, body, headers.get("idempotency-key"))
        except EventLogError as error:
            return _json({"detail": str(error)}, 503, self.service.headers | {"Retry-After": "1"})
        return _json(answer, headers=service.headers)

    def _denial(self, request: Request) -> Response | None:
        settings = self._settings
        if settings.token is not None:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not compare_digest(
                token.strip().encode(), settings.token.encode()
            ):
                detail = "Authorization: send the server's token, as 'Bearer TOKEN'"
                return _json({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        elif settings.local_only:
            # A web page can reach loopback, by pointing its own host's name there.
            host = request.headers.get("host", "localhost")
            if not _LOCAL_HOST.fullmatch(host) and host.partition(":")[0] != settings.host:
                detail = "Host: call this server localhost, or start it with a token or --no-token"
                return _json({"detail": detail}, 403)
        return None


async def _body(request: Request, limit: int) -> bytes:
    """A body that declares itself too long is not read at all."""
    pieces, size = [], 0
    if int(request.headers.get("content-length", 0)) <= limit:
        try:
            async for piece in request.stream():
                pieces.append(piece)
                if (size := size + len(piece)) > limit:
                    break
            else:
                return b"".join(pieces)
        except ClientDisconnect:
            raise InputError("body: it ended early; send it whole") from None
    raise TooLargeError(
        f"body: it is over the limit of {limit:,} bytes; split the request, or raise --max-body"
    )


def _json(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(body, inf_nan_mode="null"), status, headers, "application/json")


def _takes(kind: type[BaseModel]) -> dict[str, Any]:
    """The description of a body that the handler reads itself, to bound its size."""
    content = {"application/json": {"schema": kind.model_json_schema()}}
    return {"requestBody": {"required": True, "content": content}}
