"""A real S3 server on loopback. A test is skipped if what it needs is not installed."""

import importlib
import logging
import os
import threading
from itertools import count

import pytest
from pyarrow import fs

PASSWORD = "pa/ss+word"
_buckets = count()


def needs(module):
    """Import a module of the group `lake`. In CI, where all must be there, nothing is skipped."""
    required = os.environ.get("STREAMPR_REQUIRE_ALL")
    return importlib.import_module(module) if required else pytest.importorskip(module)


@pytest.fixture(scope="session")
def server():
    moto, requests = needs("moto.server"), []
    from werkzeug.serving import make_server

    app = moto.DomainDispatcherApplication(moto.create_backend_app)

    def counted(environ, start):
        requests.append(f"{environ['REQUEST_METHOD']} {environ['PATH_INFO']}")
        # MinIO's listings give milliseconds, which no header of HTTP has.
        return [b"".join(app(environ, start)).replace(b"000Z</LastMod", b"250Z</LastMod")]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    running = make_server("127.0.0.1", 0, counted, threaded=True)
    threading.Thread(target=running.serve_forever).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield f"127.0.0.1:{running.server_port}", requests
    running.shutdown()
    running.server_close()


class Bucket:
    def __init__(self, endpoint, requests):
        self.name, self.requests = f"lake-{next(_buckets)}", requests
        settings = {"region": "us-east-1", "scheme": "http", "endpoint_override": endpoint}
        self._options = "&".join(map("=".join, settings.items()))
        self.store = fs.S3FileSystem(
            access_key="user", secret_key=PASSWORD, allow_bucket_creation=True, **settings
        )
        self.store.create_dir(self.name)

    def uri(self, path):
        return f"s3://user:{PASSWORD}@{self.name}/{path}?{self._options}"

    def upload(self, folder):
        """Put a folder's files in the bucket, with no objects that stand for folders."""
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            with self.store.open_output_stream(f"{self.name}/{path}", compression=None) as file:
                file.write(path.read_bytes())

    def requests_of(self, work):
        before = len(self.requests)
        work()
        return self.requests[before:]


@pytest.fixture
def bucket(server, folder):
    return Bucket(*server)
