"""A gs:// workdir, through the real clients (gcsfs, TensorStore and Google's) and a bucket on loopback."""

import base64
import email
import hashlib
import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

import tfx_jax
from tests.support import python, read_metrics

OBJECTS, GENERATIONS = {}, itertools.count(1)
CHANGES = {"model.num_layers": 1, "train.log_every": 2, "train.checkpoint_every": 2}


class Bucket(BaseHTTPRequestHandler):
    """As much of the JSON API as the clients use."""

    def answer(self, status, body=b"", **headers):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.send_response(status)
        for name, value in ({"Content_Length": len(body), "Content_Type": "application/json"} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def serve(self):
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query, name = dict(parse_qsl(url.query)), unquote(url.path.partition("/o/")[2])
        if url.path.startswith("/batch"):
            names = re.findall(r"DELETE \S+/o/(\S+)", body.decode())
            for name in names:
                OBJECTS.pop(unquote(name), None)
            parts = "".join(f"--b\r\nContent-ID: <response-{i}>\r\n\r\nHTTP/1.1 204 No Content\r\n" for i in names)
            return self.answer(200, f"{parts}--b--".encode(), Content_Type="multipart/mixed; boundary=b")
        if query.get("uploadType") == "resumable":
            return self.answer(200, Location=f"http://{self.headers['Host']}/upload?name={json.loads(body)['name']}")
        if url.path.startswith("/upload"):
            return self.upload(query, body)
        if url.path.rstrip("/").endswith("/o"):
            return self.answer(200, listing(query.get("prefix", ""), query.get("delimiter")))
        if "/b/" in url.path and not name:
            return self.answer(200, {"name": "bucket"})
        if name not in OBJECTS:
            return self.answer(404, {"error": {"code": 404, "message": "Not Found"}})
        if self.command == "DELETE":
            del OBJECTS[name]
            return self.answer(204)
        if query.get("alt") != "media":
            return self.answer(200, about(name))
        content, generation = OBJECTS[name]
        if query.get("ifGenerationNotMatch") == generation:
            return self.answer(304)
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return self.answer(200, content, x_goog_generation=generation)
        start, end = int(wanted[1]), min(int(wanted[2] or len(content)), len(content) - 1)
        span = f"bytes {start}-{end}/{len(content)}"
        return self.answer(206, content[start : end + 1], x_goog_generation=generation, Content_Range=span)

    def upload(self, query, body):
        if query.get("uploadType") == "multipart":
            message = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + body)
            description, body = (part.get_payload(decode=True) for part in message.get_payload())
            query["name"] = json.loads(description)["name"]
        name = query["name"]
        if query.get("ifGenerationMatch") not in (None, OBJECTS.get(name, (b"", "0"))[1]):
            return self.answer(412, {"error": {"code": 412, "message": "Precondition Failed"}})
        OBJECTS[name] = (body, str(next(GENERATIONS)))
        return self.answer(200, about(name))

    do_GET = do_POST = do_PUT = do_DELETE = serve


def about(name):
    content, generation = OBJECTS[name]
    digest, when = base64.b64encode(hashlib.md5(content).digest()).decode(), "2027-01-01T00:00:00.000Z"
    facts = {
        "size": str(len(content)),
        "generation": generation,
        "md5Hash": digest,
        "updated": when,
        "timeCreated": when,
    }
    return {"kind": "storage#object", "name": name, "bucket": "bucket"} | facts


def listing(prefix, delimiter):
    rests = [name.removeprefix(prefix) for name in sorted(OBJECTS) if name.startswith(prefix)]
    folders = {prefix + rest.partition("/")[0] + "/" for rest in rests if delimiter and "/" in rest}
    items = [about(prefix + rest) for rest in rests if not (delimiter and "/" in rest)]
    return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}


def test_a_run_in_a_bucket_resumes_past_a_half_written_checkpoint_and_loads(tmp_path):
    pytest.importorskip("gcsfs")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Bucket)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    host = f"127.0.0.1:{server.server_port}"
    # Every client is sent here, for its credentials too.
    environment = dict.fromkeys(["STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"], f"http://{host}")
    environment |= dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"], host)
    environment |= {"CLOUDSDK_CONFIG": str(tmp_path), "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "none")}
    environment |= {"FSSPEC_GCS_TOKEN": "anon", "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false", "EPATH_USE_TF": "0"}

    def command(*flags):
        result = python("launch.py", *flags, "--json", **environment)
        assert result.returncode == 0, result.stderr
        return result

    train = ["--config=gpt2:tiny", "--workdir=gs://bucket/run", *(f"--config.{k}={v}" for k, v in CHANGES.items())]
    command(*train, "--config.train.steps=6")
    del OBJECTS["run/checkpoints/6/commit_success.txt"], OBJECTS["run/summary.json"]
    assert "Resuming from step 4" in command(*train, "--config.train.steps=6").stderr
    text = json.loads(command("generate", "--model=gs://bucket/run", "--prompt=The", "--max_new_tokens=9").stdout)[
        "text"
    ]
    server.shutdown()

    local = tfx_jax.train(tfx_jax.override(tfx_jax.load_config("gpt2:tiny"), CHANGES | {"train.steps": 6}), tmp_path)
    assert list(map(json.loads, OBJECTS["run/metrics.jsonl"][0].splitlines())) == read_metrics(tmp_path)
    assert [text] == local.generate("The", max_new_tokens=9)
    assert {name.split("/")[2] for name in OBJECTS if name.startswith("run/checkpoints/")} >= {"4", "6"}
    assert not any(name.startswith(("run/checkpoints/2/", "run/.lock")) for name in OBJECTS)
    assert any(name.startswith("run/tensorboard/events") for name in OBJECTS)
