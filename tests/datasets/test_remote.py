"""Against moto's S3 server, and an FTP server, on the loopback."""

import itertools
import threading
import urllib.request

import pytest
from pytest import approx

import feedcheck
from tests.brief import run_briefly
from tests.support import files_in, start, wait_until

pytestmark = pytest.mark.xdist_group("s3")
LOCAL_ONLY = dict.fromkeys(["listing_s", "zero_fraction", "hole_fraction"])


@pytest.fixture(scope="module")
def server(small):
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    s3, requests = DomainDispatcherApplication(create_backend_app), itertools.count()

    def app(environ, start):
        server.seen.append((environ["REQUEST_METHOD"], environ.get("HTTP_USER_AGENT", "")))
        if server.flaky and "HTTP_RANGE" in environ and next(requests) % 10 == 0:
            server.refused += 1
            start("503 Slow Down", [])
            return [b""]
        if server.parts_to_refuse and "partNumber" in environ["QUERY_STRING"]:
            server.parts_to_refuse.pop()
            environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
            start("503 Slow Down", [])
            return [b""]
        return s3(environ, start)

    server = make_server("127.0.0.1", 0, app, threaded=True)
    server.flaky, server.refused, server.url = False, 0, f"http://127.0.0.1:{server.server_port}"
    server.seen, server.parts_to_refuse = [], []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    objects = {
        f"/{kind}/{path.name}": path.read_bytes()
        for kind in ("webdataset", "parquet", "images")
        for path in files_in(small(kind))
    }
    for key, content in {"": b"", **objects}.items():
        headers = {"Content-Type": "application/octet-stream"}
        direct.open(urllib.request.Request(f"{server.url}/bucket{key}", content, headers, method="PUT"))
    yield server
    server.shutdown()


@pytest.fixture(autouse=True)
def login(server, monkeypatch):
    login = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
    for name, value in {**login, "FSSPEC_S3_ENDPOINT_URL": server.url, "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("kind", "rest"), [("webdataset", "/train-{00000..00015}-of-00016.tar"), ("parquet", "/*.parquet"), ("images", "")]
)
def test_a_url_gives_the_dataset_that_the_folder_gives(small, kind, rest):
    remote, local = (feedcheck.inspect(place, progress=False) for place in (f"s3://bucket/{kind}{rest}", small(kind)))
    assert remote.dataset.changed(**LOCAL_ONLY) == local.dataset.changed(**LOCAL_ONLY) and remote.mount.type == "s3"


def test_a_run_reads_from_s3_and_counts_its_retries(server):
    server.flaky = True
    try:
        run = run_briefly("s3://bucket/webdataset", gpus=1, gpu_rate=20, batch_size=2, threads=2, duration=3)
    finally:
        server.flaky = False
    assert run.cold_reads.proof == "remote" and 0 < run.retries <= server.refused
    assert run.points[0].read_mb_s == approx(run.points[0].samples_per_s * 0.111, rel=0.25)


def test_a_small_object_costs_one_request_and_the_users_settings_hold(server, monkeypatch):
    monkeypatch.setenv("FSSPEC_S3", '{"config_kwargs": {"user_agent_extra": "ours"}}')
    server.seen.clear()
    run_briefly("s3://bucket/images", gpus=1, gpu_rate=20, batch_size=2, threads=2, duration=1)
    methods = [method for method, _ in server.seen]
    assert methods.count("HEAD") <= 1 < 20 < methods.count("GET") and all("ours" in agent for _, agent in server.seen)


def test_a_urls_host_and_port_are_used(small):
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.servers import ThreadedFTPServer

    (users := DummyAuthorizer()).add_anonymous(str(small("parquet").parent))
    ftp = ThreadedFTPServer(("127.0.0.1", 0), type("Handler", (FTPHandler,), {"authorizer": users}))
    threading.Thread(target=ftp.serve_forever, args=(0.1,), daemon=True).start()
    try:
        url = f"ftp://127.0.0.1:{ftp.address[1]}/small parquet"
        run = run_briefly(url, gpus=1, gpu_rate=20, batch_size=2, threads=2, duration=1.5)
    finally:
        ftp.close_all()
    assert run.dataset.bytes == sum(path.stat().st_size for path in files_in(small("parquet")))
    assert (run.cold_reads.proof, run.damaged_count) == ("remote", 0) and run.points[0].read_mb_s > 1


def test_a_missing_key_or_another_reader_is_bad_input():
    with pytest.raises(feedcheck.InputError, match="s3://bucket/nothing"):
        feedcheck.inspect("s3://bucket/nothing", progress=False)
    with pytest.raises(feedcheck.InputError, match="--reader native"):
        feedcheck.run("s3://bucket/images", reader="tfdata", gpu_rate=100, progress=False)


@pytest.fixture
def bucket(server):
    import s3fs

    return s3fs.S3FileSystem(endpoint_url=server.url, use_listings_cache=False, skip_instance_cache=True)


def test_a_bench_writes_objects_in_parts_reads_them_back_and_removes_only_its_own(server, bucket):
    bucket.pipe({"bucket/work/theirs": b"1", "bucket/work/feedcheck-bench-0123456789ab/a": b"2"})
    server.seen.clear()
    server.parts_to_refuse = ["one"]
    options = {"threads": 2, "size": "40MB", "duration": 0.3, "repeats": 1, "progress": False}
    found = feedcheck.bench("s3://bucket/work/", test="write,read,checkpoint", **options)
    assert [each.name for each in found.measurements] == ["write_mb_s", "read_mb_s", "checkpoint_s", "restore_s"]
    assert found.measurements[1].cold_fraction == 1 and found.measurements[0].engine == "fsspec"
    # Each object of 20 MB goes in three parts, and one part goes twice.
    assert [method for method, _ in server.seen].count("PUT") == approx(3 * found.bytes_written / 20e6 + 1, rel=0.01)
    assert any(warning.message.startswith("1 request failed") for warning in found.warnings)
    assert "other-bench" in [warning.code for warning in found.warnings]
    assert len(bucket.find("bucket/work")) == 2 and bucket.list_multipart_uploads("bucket") == []


def test_an_interrupted_bench_leaves_no_unfinished_upload(bucket):
    job = start("bench", "s3://bucket/cut", "--checkpoint", "2GB", "--threads", 1)
    wait_until(lambda: bucket.list_multipart_uploads("bucket"))
    job.terminate()
    job.communicate(timeout=60)
    assert job.returncode == 130 and bucket.list_multipart_uploads("bucket") == [] == bucket.find("bucket/cut")


@pytest.mark.parametrize(
    ("url", "options", "said"),
    [
        ("s3://no-such-bucket/a", {}, "Not found"),
        ("s3://bucket/a", {"test": "metadata"}, "needs a mounted file system"),
        ("s3://bucket/a", {"queue_depth": 4}, "has no queue"),
        ("ftp://127.0.0.1/a", {}, "an S3 bucket"),
    ],
)
def test_what_a_bucket_cannot_do_is_refused(url, options, said):
    with pytest.raises(feedcheck.InputError, match=said):
        feedcheck.bench(url, progress=False, **options)
