"""A FastAPI server that stores records once, by asgi-idempotency-header, with tokens from oauthlib.

It prints each request as a line of JSON. Below /records, POST, PUT and PATCH store the body, and GET /records lists
what is stored, in order. Nothing but the middleware keeps a repeated request from being stored again.
"""

import argparse
import asyncio
import json
import random
import sqlite3
import ssl
import time
from collections.abc import AsyncIterator
from types import SimpleNamespace
from urllib.parse import unquote_plus

import oauthlib.oauth2
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from fastapi.security import HTTPBasic
from idempotency_header_middleware import IdempotencyHeaderMiddleware
from idempotency_header_middleware.backends.base import Backend
from oauthlib.common import Request as OAuthRequest
from starlette.types import Message, Receive, Scope, Send

parser = argparse.ArgumentParser()
parser.add_argument("port", type=int)
parser.add_argument("--database", default=":memory:", help="an SQLite file, which survives a kill")
parser.add_argument("--script", default="", help="the fates of the first records, as in lose,busy,ok")
parser.add_argument("--lose", type=float, default=0, help="the share of records stored whose answer is lost")
parser.add_argument("--busy", type=float, default=0, help="the share of records answered with 503")
parser.add_argument("--retry-after", help="for each 503")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--client", help="ID:SECRET; records then need a token from /token")
parser.add_argument("--token-life", type=int, default=3600)
parser.add_argument("--cert")
parser.add_argument("--key")
parser.add_argument("--client-ca", help="demand a client certificate from this CA")
args = parser.parse_args()


class Store(Backend):
    """Writes a record and the answer to its key in one transaction."""

    def __init__(self) -> None:
        self.db = sqlite3.connect(args.database)
        self.db.executescript("""
            pragma journal_mode = wal;
            pragma synchronous = normal;
            create table if not exists records (path, key, body);
            create table if not exists answers (key primary key, status, payload);
        """)
        self.pending = {}

    async def get_stored_response(self, idempotency_key: str) -> Response | None:
        row = self.db.execute("select payload, status from answers where key = ?", [idempotency_key]).fetchone()
        return row and JSONResponse(json.loads(row[0]), row[1])

    async def store_response_data(self, idempotency_key: str, payload: dict, status_code: int) -> None:
        with self.db:
            self.db.executemany("insert into records values (?, ?, ?)", self.pending.pop(idempotency_key))
            self.db.execute("insert into answers values (?, ?, ?)", [idempotency_key, status_code, json.dumps(payload)])

    async def store_idempotency_key(self, idempotency_key: str) -> bool:
        known = idempotency_key in self.pending
        self.pending.setdefault(idempotency_key, [])
        return known

    async def clear_idempotency_key(self, idempotency_key: str) -> None:
        self.pending.pop(idempotency_key, None)


class Clients(oauthlib.oauth2.RequestValidator):
    def __init__(self) -> None:
        self.expiries = {}

    def authenticate_client(self, request: OAuthRequest) -> bool:
        name, secret = request.extra_credentials.pop("basic") or (request.client_id, request.client_secret)
        request.client = SimpleNamespace(client_id=name)
        return f"{name}:{secret}" == args.client

    def validate_grant_type(self, *_: object) -> bool:
        return True

    def get_default_scopes(self, *_: object) -> list[str]:
        return []

    def validate_scopes(self, client_id: str, scopes: list[str], *_: object) -> bool:
        return scopes == ["records"]

    def save_bearer_token(self, token: dict, request: OAuthRequest) -> None:
        self.expiries[token["access_token"]] = time.monotonic() + token["expires_in"]

    def validate_bearer_token(self, token: str, *_: object) -> bool:
        return time.monotonic() < self.expiries.get(token, 0)


store, clients, app = Store(), Clients(), FastAPI()
authority = oauthlib.oauth2.BackendApplicationServer(clients, token_expires_in=args.token_life)
METHODS = ["POST", "PUT", "PATCH"]
idempotent = IdempotencyHeaderMiddleware(app, store, applicable_methods=METHODS)
script, dice = [fate for fate in args.script.split(",") if fate], random.Random(args.seed)
barriers = {}


@app.api_route("/records{rest:path}", methods=METHODS, status_code=201)
async def add_record(request: Request) -> dict:
    key, body = request.headers["idempotency-key"], await request.body()
    store.pending[key].append((request.scope["raw_path"].decode(), key, body.decode()))
    return {"stored": key}


@app.get("/records")
async def list_records() -> Response:
    rows = store.db.execute("select path, key, body from records order by rowid")
    return JSONResponse([{"path": path, "key": key, "body": body} for path, key, body in rows])


@app.post("/token")
async def issue_token(request: Request) -> Response:
    basic = await HTTPBasic(auto_error=False)(request)
    credentials = {"basic": basic and (unquote_plus(basic.username), unquote_plus(basic.password))}
    form = (await request.body()).decode()
    headers, body, status = authority.create_token_response("/token", "POST", form, dict(request.headers), credentials)
    return Response(body, status, headers)


@app.post("/revoke")
async def revoke_tokens() -> None:
    clients.expiries.clear()


@app.post("/status/{status}")
async def repeat_the_headers(status: int, request: Request) -> Response:
    said = {name: request.headers.get(name) for name in ["authorization", "x-api-key"]}
    return JSONResponse(said, status, {"Location": "/records"})


@app.post("/together/{count}")
async def answer_when_all_are_here(count: int) -> None:
    await barriers.setdefault(count, asyncio.Barrier(count)).wait()


@app.post("/endless/{status}")
async def never_finish(status: int) -> Response:
    async def chunks() -> AsyncIterator[bytes]:
        while True:
            yield b"x" * 4096
            await asyncio.sleep(0.001)

    return StreamingResponse(chunks(), status)


def next_fate() -> str:
    if script:
        return script.pop(0)
    return dice.choices(["lose", "busy", "ok"], [args.lose, args.busy, 1 - args.lose - args.busy])[0]


async def gateway(scope: Scope, receive: Receive, send: Send) -> None:
    """Stands before the middleware, which would replay a 401 or a 503, and hold the key of half a request for ever."""
    request = Request(scope, receive)
    body, headers = await request.body(), dict(request.headers)
    seen = {"method": request.method, "path": scope["raw_path"].decode(), "query": scope["query_string"].decode()}
    print(json.dumps(seen | {"headers": headers, "body": body.decode(), "port": request.client.port}), flush=True)
    unread = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    async def hang_up(_message: Message) -> None:
        send.__self__.transport.abort()

    if request.method not in METHODS or not scope["path"].startswith("/records"):
        return await app(scope, receive_again, send)
    if args.client and not authority.verify_request("/records", request.method, None, headers)[0]:
        return await Response("bad token", 401)(scope, receive, send)
    fate = next_fate()
    if fate == "busy":
        wait = {"Retry-After": args.retry_after} if args.retry_after else {}
        return await Response("busy", 503, wait)(scope, receive, send)
    return await idempotent(scope, receive_again, hang_up if fate == "lose" else send)


uvicorn.run(
    gateway,
    host="127.0.0.1",
    port=args.port,
    lifespan="off",
    log_level="warning",
    ssl_certfile=args.cert,
    ssl_keyfile=args.key,
    ssl_ca_certs=args.client_ca,
    ssl_cert_reqs=ssl.CERT_REQUIRED if args.client_ca else ssl.CERT_NONE,
)
