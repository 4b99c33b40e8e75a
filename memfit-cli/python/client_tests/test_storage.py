"""S3 and GCS. Each script runs as a trial, which must write nothing, and then by itself, which must write."""

import base64
import hashlib
import json
import re
import textwrap
from urllib.parse import quote, unquote

import boto3
import google_crc32c
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from stand_ins import Server, run, self_signed, trial

FSSPEC = """
    assert files.cat("data/old.txt") == b"old"
    files.pipe("data/run/search", b"small")
    large = os.urandom(12 << 20)
    with files.open("data/run/large.bin", "wb", block_size=5 << 20) as file:
        for at in range(0, len(large), 1 << 20):
            file.write(large[at : at + (1 << 20)])
    files.invalidate_cache()
    assert files.ls("data") == ["data/old.txt", "data/run"] or files.ls("data") == ["data/run", "data/old.txt"]
    assert files.isdir("data/run") and files.size("data/run/large.bin") == len(large)
    assert files.cat("data/run/large.bin") == large and files.cat_file("data/run/search", start=1, end=3) == b"ma"
    files.mv("data/run/search", "data/run/list")
    assert files.cat("data/run/list") == b"small" and not files.exists("data/run/search")
    files.rm(["data/old.txt", "data/run/list"])
    assert files.find("data") == ["data/run/large.bin"]
"""
S3 = {
    "boto3": """
        import boto3, io, os, requests
        from boto3.s3.transfer import TransferConfig
        s3, large = boto3.client("s3"), os.urandom(9 << 20)
        read = lambda key: s3.get_object(Bucket="data", Key=key)["Body"].read()
        keys = lambda bucket: sorted(row["Key"] for row in s3.list_objects_v2(Bucket=bucket).get("Contents", []))
        assert boto3.client("sts").get_caller_identity()["Account"] and read("old.txt") == b"old"
        s3.put_object(Bucket="data", Key="a b/search", Body=b"small", Metadata={"step": "1"})
        s3.get_waiter("object_exists").wait(Bucket="data", Key="a b/search")
        assert s3.head_object(Bucket="data", Key="a b/search")["Metadata"] == {"step": "1"}
        s3.upload_fileobj(io.BytesIO(large), "data", "list")
        s3.download_file("data", "list", "back.bin")
        assert open("back.bin", "rb").read() == large
        s3.copy_object(Bucket="data", Key="copy", CopySource="data/a b/search")
        assert read("copy") == b"small"
        requests.put(s3.generate_presigned_url("put_object", {"Bucket": "data", "Key": "query"}), b"a")
        s3.delete_objects(Bucket="data", Delete={"Objects": [{"Key": "old.txt"}, {"Key": "copy"}]})
        assert keys("data") == ["a b/search", "list", "query"]
        s3.create_bucket(Bucket="search")
        s3.get_waiter("bucket_exists").wait(Bucket="search")
        assert keys("search") == []
    """,
    "boto3 with awscrt": """
        import awscrt.s3, boto3, boto3.crt, io
        awscrt.s3.is_optimized_for_system = lambda: True  # As on a p5 instance.
        boto3.crt.create_crt_transfer_manager = lambda *arguments: print("chose awscrt")
        boto3.client("s3").upload_fileobj(io.BytesIO(b"a"), "data", "new")
    """,
    "s3fs": "\n    import os, s3fs\n    files = s3fs.S3FileSystem()" + FSSPEC,
    "pyarrow": """
        import os, pandas, pickle, pyarrow.dataset, pyarrow.fs, pyarrow.parquet
        files = pyarrow.fs.S3FileSystem(endpoint_override=os.environ["URL"], region="us-east-1")
        files = pickle.loads(pickle.dumps(files))
        assert isinstance(files, pyarrow.fs.FileSystem) and isinstance(files, pyarrow.fs.S3FileSystem)
        assert files.open_input_stream("data/old.txt").read() == b"old"
        table, place = pyarrow.table({"a": [1, 2]}), f"?endpoint_override={os.environ['URL']}&region=us-east-1"
        pyarrow.parquet.write_table(table, "s3://data/one.parquet" + place)
        table.to_pandas().to_parquet("s3://data/two.parquet" + place)
        pyarrow.dataset.write_dataset(table, "data/many", format="parquet", filesystem=files)
        # moto does not decode pyarrow's uploads, so only a trial can read them back.
        for path in ["data/one.parquet", "data/two.parquet", "data/many"] * ("MEMFIT_TRIAL" in os.environ):
            assert pyarrow.parquet.read_table(path, filesystem=files)["a"].to_pylist() == [1, 2]
        assert len(files.get_file_info(pyarrow.fs.FileSelector("data"))) == 4
        files.delete_file("data/old.txt")
    """,
}
GCS = {
    "google-cloud-storage": """
        import io, os
        from google.cloud import storage
        client, large = storage.Client(project="test"), os.urandom(9 << 20)
        bucket = client.bucket("data")
        assert bucket.blob("old.txt").download_as_bytes() == b"old"
        bucket.blob("run/search").upload_from_string("small")
        bucket.blob("list", chunk_size=4 << 20).upload_from_file(io.BytesIO(large), checksum="md5")
        with bucket.blob("stream").open("wb") as file:
            file.write(large)
        assert bucket.get_blob("run/search").size == 5 and bucket.blob("list").download_as_bytes() == large
        bucket.copy_blob(bucket.blob("run/search"), bucket, "copy")
        bucket.blob("old.txt").delete()
        with client.batch():
            bucket.blob("stream").delete()
        assert sorted(blob.name for blob in client.list_blobs("data")) == ["copy", "list", "run/search"]
    """,
    "gcsfs": "\n    import gcsfs, os\n    files = gcsfs.GCSFileSystem(token='anon', consistency='md5')" + FSSPEC,
}


# Over TLS, botocore sends a body in chunks, with its checksum after them.
@pytest.mark.parametrize("client, secure", [*((client, False) for client in S3), ("boto3", True), ("s3fs", True)])
def test_s3(client, secure, wsgi, tmp_path):
    tls, certificate = self_signed(tmp_path)
    with Server(wsgi(DomainDispatcherApplication(create_backend_app)), tls if secure else None) as server:
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        s3 = boto3.client("s3", endpoint_url=server.url, region_name="us-east-1", verify=certificate, **keys)
        for bucket in s3.list_buckets()["Buckets"]:  # moto's state outlives a server.
            for row in s3.list_objects_v2(Bucket=bucket["Name"]).get("Contents", []):
                s3.delete_object(Bucket=bucket["Name"], Key=row["Key"])
        s3.create_bucket(Bucket="data")
        s3.put_object(Bucket="data", Key="old.txt", Body=b"old")
        server.seen.clear()
        env = {name.upper(): value for name, value in keys.items()}
        env.update(AWS_ENDPOINT_URL=server.url, AWS_DEFAULT_REGION="us-east-1", AWS_CA_BUNDLE=certificate)
        env.update(REQUESTS_CA_BUNDLE=certificate)

        assert "chose awscrt" not in trial(S3[client], tmp_path, server, env)
        assert server.beyond_reads() == ["POST /"] * (client == "boto3")  # Who am I?
        output = run(S3[client], tmp_path, server, env).output
        assert any(write.startswith("PUT /data/") for write in server.beyond_reads())
        assert ("chose awscrt" in output) == ("awscrt" in client)


class Bucket:
    """Enough of GCS's JSON API for one bucket."""

    def __init__(self):
        self.objects, self.uploads = {"old.txt": b"old"}, {}

    def resource(self, name):
        content = self.objects[name]
        sums = {"md5Hash": hashlib.md5(content).digest(), "crc32c": google_crc32c.Checksum(content).digest()}
        sums = {kind: base64.b64encode(digest).decode() for kind, digest in sums.items()}
        return {"kind": "storage#object", "bucket": "data", "name": name, "size": str(len(content)), **sums}

    def __call__(self, request):
        if request.path.startswith("/upload/"):
            return self.upload(request)
        if request.path.startswith("/batch/"):
            parts = ""
            for number, name in enumerate(re.findall(r"DELETE \S*/o/([^?\s]+)", request.body.decode()), 1):
                del self.objects[unquote(name)]
                parts += (
                    f"--a\nContent-Type: application/http\nContent-ID: <response-b+{number}>\n\nHTTP/1.1 204 OK\n\n\n"
                )
            return f"{parts}--a--".encode(), 200, {"Content-Type": "multipart/mixed; boundary=a"}
        name, *rest = map(unquote, request.path.partition("/b/data/o")[2][1:].split("/"))
        if not name:
            prefix, delimiter = request.query.get("prefix", ""), request.query.get("delimiter", "\0")
            names = [name for name in self.objects if name.startswith(prefix)]
            deep = [name for name in names if delimiter in name[len(prefix) :]]
            items = [self.resource(name) for name in names if name not in deep]
            folders = {name[: name.index(delimiter, len(prefix)) + 1] for name in deep}
            return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}
        if name not in self.objects:
            return {"error": {"code": 404, "message": "No such object"}}, 404, {}
        if rest:
            self.objects[rest[-1]] = self.objects.pop(name) if rest[0] == "moveTo" else self.objects[name]
            return {"done": True, "resource": self.resource(rest[-1]), **self.resource(rest[-1])}
        if request.method == "DELETE":
            del self.objects[name]
            return b"", 204, {}
        if request.query.get("alt") != "media":
            return self.resource(name)
        first, last = request.headers.get("Range", "bytes=0-")[6:].split("-")
        return self.objects[name][int(first) : int(last) + 1 if last else None]

    def upload(self, request):
        if request.query["uploadType"] == "multipart":
            fields, content = re.search(rb"(\{.*?\})\s+--.*?\r?\n\r?\n(.*?)\r?\n--\S+--$", request.body, re.S).groups()
            name = json.loads(fields)["name"]
        elif "upload_id" not in request.query:
            name = json.loads(request.body)["name"]
            self.uploads[name] = b""
            return b"", 200, {"Location": f"{request.url}{request.path}?uploadType=resumable&upload_id={quote(name)}"}
        else:
            name = request.query["upload_id"]
            content = self.uploads[name] = self.uploads[name] + request.body
            if request.headers["Content-Range"].endswith("*"):
                return b"", 308, {"Range": f"bytes=0-{len(content) - 1}"}
        self.objects[name] = content
        return self.resource(name)


@pytest.mark.parametrize("client", GCS)
def test_gcs(client, tmp_path):
    with Server(Bucket()) as server:
        script, env = textwrap.dedent(GCS[client]), {"STORAGE_EMULATOR_HOST": server.url}
        no_grpc = "assert type(files).__name__ == 'GCSFileSystem'" * (client == "gcsfs")
        trial(script + no_grpc, tmp_path, server, env)
        assert server.seen and not server.beyond_reads()
        # The stand-in does not speak gRPC.
        run(script, tmp_path, server, {**env, "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false"})
        assert "old.txt" not in server.answer.objects
