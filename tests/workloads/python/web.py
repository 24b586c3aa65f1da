"""web.py SECONDS: serves a Flask application under gunicorn on loopback, and keeps it busy."""

import http.client
import socket
import subprocess
import sys
import time

import flask

app = flask.Flask(__name__)
PAGE = "{% for item in items %}<li>{{ item.name | title }}: {{ item | tojson }}</li>{% endfor %}"


@app.route("/items/<int:count>")
def items(count):
    return flask.render_template_string(PAGE, items=[{"name": f"item {n}"} for n in range(count)])


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    flags = ["--workers=2", "--threads=2", f"--bind=fd://{listener.fileno()}", "--no-control-socket"]
    command = [sys.executable, "-m", "gunicorn", *flags, f"--pythonpath={sys.path[0]}", "web:app"]
    server = subprocess.Popen(command, pass_fds=[listener.fileno()])
    try:
        end = time.monotonic() + float(sys.argv[1])
        while time.monotonic() < end:
            connection = http.client.HTTPConnection(*listener.getsockname(), timeout=30)
            connection.request("GET", "/items/50")
            assert b"Item 49" in connection.getresponse().read()
            connection.close()
    finally:
        server.terminate()
        server.wait()
