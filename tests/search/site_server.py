"""Serves the directory `www`, and pages that need headers. Writes its address to `address`.

A file `www/NAME.answer` holds the status and the headers for `/NAME`, one on each line.
"""

import http.server
import os
import pathlib


class Handler(http.server.SimpleHTTPRequestHandler):
    def __init__(self, *arguments):
        super().__init__(*arguments, directory="www")

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        page, answer = pathlib.Path(f"www{self.path}"), pathlib.Path(f"www{self.path}.answer")
        if answer.is_file():
            status, *lines = answer.read_text().splitlines()
            headers = dict(line.split(": ", 1) for line in lines)
            self.answer(int(status), headers, page.read_bytes() if page.is_file() else b"")
        elif self.path == "/moved":
            self.answer(301, {"Location": "/arrived.html"})
        elif self.path == "/latin":
            body = "<title>Latin</title>Grüße aus Zürich".encode("latin-1")
            self.answer(200, {"Content-Type": "text/html; charset=ISO-8859-1"}, body)
        elif self.path.startswith("/trap/"):
            step = int(self.path[6:]) + 1
            self.answer(200, {"Content-Type": "text/html"}, f'<a href="{step}">step {step}</a>'.encode())
        else:
            super().do_GET()


server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
pathlib.Path("address.new").write_text(f"http://127.0.0.1:{server.server_port}")
os.rename("address.new", "address")
server.serve_forever()
