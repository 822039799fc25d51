"""A web server on loopback that serves a list, or misbehaves as told."""

import contextlib
import hashlib
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.close_connection = True
        self.server.requests.append(self)
        with contextlib.suppress(OSError):
            self.server.behaviour(self)

    do_POST = do_PUT = do_PATCH = do_CONNECT = do_GET

    def answer(self, body=b"", status=200, length=None, **headers):
        self.status = status
        self.send_response(status)
        self.send_header("Content-Length", len(body) if length is None else length)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def hang(self):
        self.server.stopping.wait(60)

    def drip(self, start):
        self.wfile.write(start)
        for _ in range(300):
            if self.server.stopping.wait(0.2):
                return
            self.wfile.write(b"x")

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/list"
        self.requests = []
        self.stopping = threading.Event()
        self.serve(b"")

    def serve(self, body):
        body = body.encode() if isinstance(body, str) else body
        etag = f'"{hashlib.sha256(body).hexdigest()}"'

        def behaviour(request):
            if request.headers.get("If-None-Match") == etag:
                request.answer(status=304, ETag=etag)
            else:
                request.answer(body, ETag=etag)

        self.behaviour = behaviour

    def handle_error(self, *_):
        pass

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()
