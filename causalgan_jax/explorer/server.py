"""The page's routes, served to this computer alone.

Each request carries the whole question, so a restarted server can answer an open page.
"""

import contextlib
import hashlib
import re
import socket
import threading
import urllib.parse
import uuid
from collections.abc import Awaitable, Callable, Iterator

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from causalgan_jax.errors import CausalGanError, ConfigError
from causalgan_jax.explorer import page
from causalgan_jax.explorer.view import Explorer

HOST = "127.0.0.1"
# Refusing other names stops DNS rebinding, by which another site's scripts could read the page.
LOCAL_HOSTS = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
POLICY = "default-src 'self'; img-src data:; style-src 'self' 'unsafe-inline'"


@contextlib.contextmanager
def serving(explorer: Explorer, port: int) -> Iterator[str]:
    """Serves the page from a thread, and yields its address once the first view is ready.

    Port 0 means any free one.
    """
    if not 0 <= port <= 65535:
        raise ConfigError(f"Port {port} does not exist: give --port a number from 0 to 65535.")
    try:
        listener = socket.create_server((HOST, port))
    except OSError:
        raise ConfigError(f"Port {port} is taken or reserved: choose another, or any free one with --port=0.") from None
    with listener:
        page.render_panels(explorer, explorer.view({}))  # compiles and caches what a visitor sees first
        config = uvicorn.Config(make_app(explorer), log_config=None, ws="none", lifespan="off")
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://{HOST}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def make_app(explorer: Explorer) -> Starlette:
    # An open page asks its question again when this changes.
    start_id = uuid.uuid4().hex
    # An open page reloads when this changes, as it does if the server is restarted with another model.
    checksum = hashlib.sha256(ascii(page.render_page(explorer)).encode()).hexdigest()
    html = page.render_page(explorer, checksum).encode(errors="replace")

    def answer(request: Request, body: bytes) -> Response:
        fields = _fields(body)
        view = explorer.view(fields)
        reply = {
            "start": start_id,
            "controls": checksum,
            "has_photograph": fields.get("photograph") in explorer.uploads,
            "problems": view.question.problems,
            "individual_values": page.individual_values(explorer, view),
            "panels": page.render_panels(explorer, view),
        }
        return JSONResponse(reply)

    def save(request: Request, body: bytes) -> Response:
        content = explorer.file(_fields(body), request.path_params["part"])
        return Response(content, media_type="application/octet-stream")

    def upload(request: Request, body: bytes) -> Response:
        return PlainTextResponse(explorer.keep(request.query_params.get("name", ""), body))

    routes = [
        Route("/", lambda _: HTMLResponse(html)),
        Route("/start", lambda _: PlainTextResponse(start_id)),
        _post("/answer", answer),
        _post("/save/{part}", save),
        _post("/upload", upload),
        Mount("/static", StaticFiles(packages=[(__package__, "static")])),
    ]
    return Starlette(routes=routes, middleware=[Middleware(BaseHTTPMiddleware, dispatch=_guard)])


def _fields(body: bytes) -> dict[str, str]:
    return dict(urllib.parse.parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


def _post(path: str, respond: Callable[[Request, bytes], Response]) -> Route:
    """The work is done in a thread, so that the server goes on answering meanwhile."""

    async def endpoint(request: Request) -> Response:
        try:
            return await run_in_threadpool(respond, request, await request.body())
        except (CausalGanError, ClientDisconnect) as error:
            return PlainTextResponse(str(error), 400)

    return Route(path, endpoint, methods=["POST"])


async def _guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    """Refuses requests from other sites, and those that are too large."""
    host = request.headers.get("host", "")
    page_origin = f"http://{host}"
    if not LOCAL_HOSTS.fullmatch(host) or request.headers.get("origin", page_origin) != page_origin:
        return PlainTextResponse("Open the page at 127.0.0.1 or localhost.", 403)
    if "transfer-encoding" in request.headers:
        return PlainTextResponse("A request must state its length.", 411)
    if int(request.headers.get("content-length", 0)) > page.MAX_UPLOAD_BYTES:
        return PlainTextResponse(f"A request may have at most {page.MAX_UPLOAD_BYTES // 2**20} MiB.", 413)
    response = await call_next(request)
    response.headers.update({"Content-Security-Policy": POLICY, "Cache-Control": "no-cache"})
    return response
