"""The downloader, against a server on loopback."""

import gzip
import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.data.builtin.files import mnist_files, write_all
from tests.support import QUICK, experiment
from uqbench.data.builtin import archives, downloads
from uqbench.system.errors import UserError

IMAGES = "MNIST/raw/train-images-idx3-ubyte"


@pytest.fixture
def mirror(monkeypatch):
    from torchvision.datasets import MNIST

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.fetched.append(self.path)
            content = server.files.get(self.path.rpartition("/")[2], b"")
            fault = server.faults.pop(0) if server.faults else None
            self.send_response(503 if fault == "fails" else 200 if content else 404)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:9] if fault else content)
            if fault == "stalls":
                time.sleep(0.5)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {
            f"{name}.gz": gzip.compress(content) for name, content in mnist_files("MNIST").items()
        }
        server.fetched, server.faults = [], []
        monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
        monkeypatch.setattr(downloads, "_STALL_SECONDS", 0.3)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(
            MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/{n}/" for n in "ab"]
        )
        monkeypatch.setattr(
            MNIST, "resources", [(n, hashlib.md5(c).hexdigest()) for n, c in server.files.items()]
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def read(folder):
    return archives.MNIST.read(folder, train=True, download=True)


def test_four_jobs_on_an_empty_folder_download_once(mirror, tmp_path):
    read(tmp_path / "alone")
    requests = len(mirror.fetched)
    with ThreadPoolExecutor(4) as pool:
        assert [len(split) for split in pool.map(read, [tmp_path] * 4)] == [200] * 4
    assert len(mirror.fetched) == 2 * requests


def test_a_truncated_file_is_replaced_from_the_archive_beside_it(mirror, tmp_path):
    whole = read(tmp_path).fingerprint
    mirror.fetched.clear()
    (tmp_path / IMAGES).write_bytes((tmp_path / IMAGES).read_bytes()[:999])
    assert read(tmp_path).fingerprint == whole
    assert not mirror.fetched


def test_a_failed_download_names_the_file_and_where_to_put_it(mirror, tmp_path):
    mirror.files.clear()
    with pytest.raises(
        UserError, match=f"{tmp_path / IMAGES} is missing, and downloading it failed"
    ):
        read(tmp_path)


def test_a_download_that_stalls_ends_early_or_fails_is_tried_again_and_elsewhere(mirror, tmp_path):
    mirror.faults = ["stalls", "is cut", "fails"]
    assert len(read(tmp_path)) == 200
    assert [path[1] for path in mirror.fetched[:4]] == list("aaab")
    mirror.faults = ["fails"] * 3 + ["is cut"] * 3
    with pytest.raises(UserError, match=r"/a/train\S+: .*503.*/b/train\S+: .*9 bytes read"):
        read(tmp_path / "other")


def test_an_ood_set_can_be_left_out(evaluated, tmp_path):
    (write_all(tmp_path) / "test_32x32.mat").unlink()
    words = ("dataset=cifar10", "backbone=mlp", f"data_dir={tmp_path}", "dataset.download=false")
    with pytest.raises(UserError, match=r"dataset\.skip_ood=\[svhn\]"):
        experiment(*words).data()
    metrics = evaluated(*words, *QUICK, "trainer.max_steps=1", "dataset.skip_ood=[svhn]").metrics
    assert metrics["auroc_near"] == metrics["auroc_cifar100"]
    assert not {"auroc_svhn", "auroc_far"} & {*metrics}


def test_data_that_is_there_is_only_read(mirror, tmp_path):
    before = set(write_all(tmp_path).rglob("*"))
    read(tmp_path)
    assert set(tmp_path.rglob("*")) == before
    assert not mirror.fetched


@pytest.mark.parametrize("size", [0, 10, 999])
def test_the_command_names_a_truncated_file(cli, tmp_path, size):
    file = write_all(tmp_path / "data") / IMAGES
    file.write_bytes(file.read_bytes()[:size])
    message = cli("dataset=mnist", "data_dir=data", "dataset.download=false", status=1).message
    assert f"{IMAGES} is truncated" in message
