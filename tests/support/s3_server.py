"""Runs moto's S3 server on loopback, with a hook that delays or fails requests."""

import logging
import os
import threading
from contextlib import contextmanager
from dataclasses import dataclass

import boto3
from moto.server import create_backend_app
from werkzeug.serving import make_server

SECRET_KEY = "secret-key-of-the-test"
_UNAVAILABLE_BODY = b"<Error><Code>SlowDown</Code><Message>Reduce the request rate.</Message></Error>"


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: str
    range: str


class S3Server:
    """`should_fail` receives each request, and may block. If it returns true, the response has status 503."""

    def __init__(self):
        self.requests = []
        self.should_fail = lambda request: False
        self._application = create_backend_app("s3")
        self.http_server = make_server("127.0.0.1", 0, self._handle_request, threaded=True)
        self.endpoint_url = f"http://127.0.0.1:{self.http_server.server_port}"
        # The clients must not read this machine's configuration, or ask an instance metadata service.
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint_url,
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }

    def _handle_request(self, environment, start_response):
        fields = ("REQUEST_METHOD", "PATH_INFO", "QUERY_STRING", "HTTP_RANGE")
        request = Request(*(environment.get(field, "") for field in fields))
        self.requests.append(request)
        if not self.should_fail(request):
            return self._application(environment, start_response)
        start_response("503 Service Unavailable", [("Content-Length", str(len(_UNAVAILABLE_BODY)))])
        return [_UNAVAILABLE_BODY]

    def make_client(self):
        """Requires `environment` in the process's environment."""
        return boto3.Session().client("s3", endpoint_url=self.endpoint_url)

    def list_downloads(self, suffix):
        return [
            request for request in self.requests if request.method == "GET" and request.path.endswith(suffix)
        ]


@contextmanager
def run_s3_server():
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    server = S3Server()
    thread = threading.Thread(target=server.http_server.serve_forever, args=(0.02,))
    thread.start()
    try:
        yield server
    finally:
        server.http_server.shutdown()
        thread.join()
