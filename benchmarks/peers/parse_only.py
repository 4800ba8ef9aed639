"""A FastAPI endpoint that only parses a request, run with the real server's settings."""

import socket
import sys

from fastapi import FastAPI, Request, Response

from linrank.serve.batches import EventsRequest
from linrank.serve.messages import RankRequest
from linrank.serve.workers import http_server

app = FastAPI()


@app.post("/rank")
async def rank(request: Request):
    RankRequest.model_validate_json(await request.body())
    return Response(b'{"items": []}', media_type="application/json")


@app.post("/events")
async def events(request: Request):
    EventsRequest.model_validate_json(await request.body())
    return Response(b'{"accepted": 0}', media_type="application/json")


with socket.socket(proto=socket.IPPROTO_TCP) as bound:
    bound.bind(("127.0.0.1", 0))
    bound.listen()
    print(f"http://127.0.0.1:{bound.getsockname()[1]}", file=sys.stderr, flush=True)
    http_server(app).run([bound])
