"""A stand-in for an OpenAI-compatible server, on a free loopback port. It answers as a careful model would."""

import json
import re
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(content, finish_reason="stop"):
    return (
        200,
        {},
        {"choices": [{"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}]},
    )


def is_writing(request):
    return not request["messages"][1]["content"].startswith("Description:")


def marked(text):
    return [word.lower() for word in re.findall("<<(.*?)>>", text)]


def careful_answer(request):
    """A description is the commonest marked words. An example fits it if it has, or marks, one of those."""
    instruction, question = (message["content"] for message in request["messages"])
    if is_writing(request):
        words = [word for word, count in Counter(marked(question)).most_common(3) if count > 1]
        return completion(json.dumps({"description": "words: " + " ".join(words)}))
    head, _, *examples = question.split("\n")
    tokens = marked if "<<" in instruction else lambda text: re.findall(r"\w+|\S", text.lower())
    fits = [int(bool(set(head.split()[2:]) & set(tokens(example.partition(": ")[2])))) for example in examples]
    return completion(json.dumps({"answers": fits}))


class StandIn(ThreadingHTTPServer):
    """`fault` gets each request and its number, and returns a status, headers and a body, or None to let it be."""

    def __init__(self, fault):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.fault, self.requests, self.lock, self.busy, self.most_busy = fault, [], threading.Lock(), 0, 0
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def handle_error(self, *_):
        """A client that has timed out leaves a broken pipe."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request |= {"path": self.path, "key": self.headers["Authorization"], "time": time.monotonic()}
        request["headers"] = dict(self.headers)
        with server.lock:
            number, server.busy = len(server.requests), server.busy + 1
            server.requests.append(request)
            server.most_busy = max(server.most_busy, server.busy)
        status, headers, body = server.fault(request, number) or careful_answer(request)
        with server.lock:
            server.busy -= 1
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)


@contextmanager
def standing_in(fault=lambda request, number: None):
    with StandIn(fault) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
