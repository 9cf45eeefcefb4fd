"""A real server on a free loopback port, and a client for it."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import requests

from factorize.web.guard import Access
from factorize.web.server import listen, make_server
from factorize.web.service import Served


class Client:
    def __init__(self, url, served):
        self.url, self.served = url, served

    def send(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False
            address = self.url + (path if path.startswith("/") else f"/api/v1/{path}")
            return session.request(method, address, timeout=120, allow_redirects=False, **options)

    def get(self, path, **query):
        return self.send("GET", path, params=query)

    def post(self, path, **body):
        return self.send("POST", path, json=body)

    def label(self, factor, label, **options):
        return self.send("PUT", f"factors/{factor}/label", json={"label": label}, **options)


@contextmanager
def serving(run, token=None, read_only=False, root_path="", allow_host=()):
    served = Served(run, read_only)
    if not read_only:  # so that both ways of looking up are used
        served.warm_up()
    server = make_server(served, Access.of("127.0.0.1", token, allow_host, root_path))
    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            yield Client(f"http://127.0.0.1:{listener.getsockname()[1]}", served)
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def proxying(client, prefix):
    """A reverse proxy that takes `prefix` off. It answers 502 for any path that holds `failing`, and makes one that
    holds `slow` wait until `go_on` is set."""
    state = SimpleNamespace(failing=None, slow=None, go_on=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body, path = self.rfile.read(int(self.headers.get("Content-Length", 0))), self.path.removeprefix(prefix)
            if state.slow and state.slow in path:
                state.go_on.wait(60)
            if not self.path.startswith(prefix) or (state.failing and state.failing in path):
                return self.send_error(502)
            answer = client.send(self.command, path or "/", data=body, headers=dict(self.headers))
            self.send_response_only(answer.status_code)
            for header in answer.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = do_PUT = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        state.url = f"http://127.0.0.1:{server.server_port}{prefix}/"
        try:
            yield state
        finally:
            state.go_on.set()
            server.shutdown()
