"""A scheduler and workers whose web pages answer only the run's owner. TLS does not cover HTTP."""

import os
import secrets
from typing import Any
from urllib.parse import urlsplit

import dask.config
from distributed import Scheduler, Worker
from tornado import httputil, routing, web


class _Refuse(web.RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.finish("This dashboard is private. `hpccpm status` prints its address, with the token.")


class _Admit(web.RequestHandler):
    def get(self, cookie: str, token: str) -> None:
        self.set_cookie(cookie, token, httponly=True, samesite="Lax")
        self.redirect("status")


class TokenGate(routing.Router):
    """Stands before every route, websockets included. The token comes in the address, then as a cookie."""

    def __init__(self, application: web.Application, token: str) -> None:
        self.application, self.token = application, token
        # Cookies ignore ports, so each run needs a name of its own.
        self.cookie = f"hpccpm-{secrets.token_hex(4)}"

    def find_handler(self, request: httputil.HTTPServerRequest, **more: Any) -> Any:
        in_address = self._is_token(request.query_arguments.get("token", [b""])[0])
        cookie = request.cookies.get(self.cookie)
        origin = request.headers.get("Origin")
        own_page = origin is None or urlsplit(origin).netloc.lower() == request.host.lower()
        if not (in_address or (own_page and cookie and self._is_token(cookie.value.encode()))):
            return self.application.get_handler_delegate(request, _Refuse)
        if request.path == "/" or (in_address and request.path == "/status"):
            arguments = [self.cookie.encode(), self.token.encode()]
            return self.application.get_handler_delegate(request, _Admit, path_args=arguments)
        return self.application.find_handler(request, **more)

    def _is_token(self, offered: bytes) -> bool:
        return secrets.compare_digest(offered, self.token.encode())


class PrivateScheduler(Scheduler):
    def __init__(self, token: str, **options: Any) -> None:
        self._token = token
        super().__init__(**options)

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        super().start_http_server(*arguments, **options)
        self.http_server.request_callback = TokenGate(self.http_application, self._token)


class PrivateWorker(Worker):
    def __init__(self, *arguments: Any, local_directory: str | None = None, **options: Any) -> None:
        folder = local_directory and os.path.expanduser(os.path.expandvars(local_directory))
        # A paused worker would wait for ever: what fills its memory is the cohort, which never goes away.
        limits = {f"distributed.worker.memory.{action}": False for action in ("target", "spill", "pause")}
        with dask.config.set(limits | {"distributed.worker.profile.enabled": False}):
            super().__init__(*arguments, local_directory=folder, **options)

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        super().start_http_server(*arguments, **options)
        self.http_server.stop()
