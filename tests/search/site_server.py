"""Serves the directory `www`, with a redirect, a trap and a page in Latin-1. Writes its address to `address`."""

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
        if self.path == "/moved":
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
