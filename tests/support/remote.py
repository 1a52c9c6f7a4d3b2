"""An OpenAI-compatible server that makes up its replies, and has whatever faults a test gives it."""

import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random
from threading import Lock, Thread

KEY, MODEL = "sk-very-secret-0123456789", "big"
_WORDS = "moon star comet cloud wave tide coral whale field hill forest stone river valley harbour meadow".split()  # noqa: SIM905


class _Handler(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_GET(self):
        self._send(200, {"data": [{"id": MODEL}]})

    def do_POST(self):
        self._send(*self.server.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.headers))

    def _send(self, status, body, headers=()):
        self.send_response(status)
        content = json.dumps(body).encode()
        for each in {"Content-Type": "application/json", "Content-Length": len(content), **dict(headers)}.items():
            self.send_header(*each)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


class MockServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, seconds=0):
        """seconds: that a reply takes."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self.seconds, self.url = seconds, f"http://127.0.0.1:{self.server_port}/v1"
        self.fault = lambda body: None  # or a status, a body and headers
        self.wrap = lambda text: {"content": text}
        self.paid, self.times, self.most_at_once, self._at_once, self._lock = [], [], 0, 0, Lock()

    def __enter__(self):
        Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, body, headers):
        if headers["Authorization"] != f"Bearer {KEY}":
            return 401, {"error": {"message": f"Incorrect key: {headers['Authorization']}"}}
        if body["model"] != MODEL:
            return 404, {"error": {"message": "No such model."}}
        with self._lock:
            if fault := self.fault(body):
                return fault
            self.paid.append(body), self.times.append(time.monotonic())
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        time.sleep(self.seconds)
        with self._lock:
            self._at_once -= 1
        draw = Random(json.dumps(body))
        text = "\n".join(f'{at}. "{word}"' for at, word in enumerate(draw.sample(_WORDS, 4)))
        if "List " not in body["messages"][-1]["content"]:
            text = f"I saw the {' and the '.join(draw.sample(_WORDS, 3))} at {draw.randrange(10**20)}."
        choice = {"message": {"role": "assistant", **self.wrap(text)}, "finish_reason": "stop"}
        return 200, {"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 7}}
