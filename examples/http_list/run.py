"""Serve disabled-tests.json from a local HTTP server, and run this folder's tests with it."""

import functools
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

here = Path(__file__).parent
handler = functools.partial(SimpleHTTPRequestHandler, directory=here)
with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/disabled-tests.json"
    command = [sys.executable, "-m", "pytest", here, "-rs", f"--quarantine={url}", *sys.argv[1:]]
    sys.exit(subprocess.call(command))
