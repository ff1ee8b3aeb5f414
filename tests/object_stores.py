"""An S3 server on loopback that counts its requests, and fails those that a test chooses."""

import logging
import secrets
from contextlib import contextmanager
from threading import Thread
from types import SimpleNamespace

import pytest

from recsys import storage


class Server:
    def __init__(self):
        from moto.server import DomainDispatcherApplication, create_backend_app

        self._moto = DomainDispatcherApplication(create_backend_app)
        self.requests = []
        self.answer = lambda request: None

    def __call__(self, environ, start_response):
        """`answer` gives (status, error code) for a request that is not to reach the store."""
        request = "{REQUEST_METHOD} {PATH_INFO}?{QUERY_STRING}".format(**environ)
        self.requests.append(request)
        if not (answer := self.answer(request)):
            return self._moto(environ, start_response)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        status, code = answer
        start_response(f"{status} {code}", [])
        error = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
        body = f"<DeleteResult>{error}</DeleteResult>" if status == 200 else error
        return [] if request.startswith("HEAD") else [body.encode()]


@contextmanager
def s3_server():
    """Its `bucket` is new and empty."""
    import s3fs
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server()
    server.http = make_server("127.0.0.1", 0, server, threaded=True)
    Thread(target=server.http.serve_forever, args=[0.01], daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.http.port}")
        for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
            patch.setenv(f"AWS_{name}", "testing")
        patch.setattr(s3fs.S3FileSystem, "retries", 1)
        # botocore draws each wait from this.
        patch.setattr("botocore.retryhandler.random", SimpleNamespace(random=lambda: 1e-4))
        s3fs.S3FileSystem.clear_instance_cache()
        server.bucket = storage.remote_place(f"s3://bucket-{secrets.token_hex(4)}")
        server.bucket.fs.mkdir(server.bucket.path)
        try:
            yield server
        finally:
            server.http.shutdown()
            server.http.server_close()
            s3fs.S3FileSystem.clear_instance_cache()
