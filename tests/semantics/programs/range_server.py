"""Serves one file on loopback under every name, with byte ranges. Prints its URL, and logs each request."""

import contextlib
import http.server
import pathlib
import re
import sys
import time

CONTENT = pathlib.Path(sys.argv[1]).read_bytes()
PIECE = 1 << 16


class Handler(http.server.BaseHTTPRequestHandler):
    def send_head(self) -> bytes:
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start = int(asked[1]) if asked else 0
        body = CONTENT[start : int(asked[2]) + 1 if asked and asked[2] else None]
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{len(CONTENT)}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_HEAD(self) -> None:
        self.send_head()

    def do_GET(self) -> None:
        body = self.send_head()
        # A client hangs up when it comes to a part that another of its connections has fetched.
        with contextlib.suppress(ConnectionError):
            for start in range(0, len(body), PIECE):
                self.wfile.write(body[start : start + PIECE])
                # At full speed, the first connection could finish before a second one starts.
                time.sleep(0.01)


with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
