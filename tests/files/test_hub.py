"""Pretrained weights from a model hub on loopback, which fails in each of the ways that a real one does."""

import http.server
import socket
import threading

import huggingface_hub.constants
import pytest

import causalgan_jax as cg
from causalgan_jax.backbones.weights import REVISIONS, fetch
from causalgan_jax.files import paths
from causalgan_jax.main import main
from causalgan_jax.training import backbone_job
from causalgan_jax.training.plan import EditorStage
from causalgan_jax.training.run_folder import RunFolder

MODEL = "timm/resnet18.a1_in1k"


@pytest.fixture
def point_at(monkeypatch, tmp_path):
    monkeypatch.setattr(paths, "RETRY_DELAYS", (0,))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))

    def point_at(port):
        template = f"http://127.0.0.1:{port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)

    return point_at


@pytest.fixture
def hub(point_at, resnet_folder):
    """It answers with each of its `failures` in turn, and then with the weights."""
    content = (resnet_folder / "model.safetensors").read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.asked.append(self.path)
            self.send_response(server.failures.pop(0) if server.failures else 200)
            self.send_header("X-Repo-Commit", REVISIONS[MODEL])
            self.send_header("ETag", '"weights"')
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked = []
        server.failures = []
        point_at(server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def exit_status(folder):
    return main([f"--config.gan.backbone={MODEL}", f"--workdir={folder / 'run'}"])


@pytest.mark.parametrize(("status", "expected"), [(503, 75), (429, 75), (404, 1), (401, 1)])
def test_an_outage_asks_for_a_restart_and_a_refusal_does_not(hub, tmp_path, status, expected):
    hub.failures = [status] * 10
    assert exit_status(tmp_path) == expected


def test_a_refused_connection_asks_for_a_restart(point_at, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        point_at(closed.getsockname()[1])
        assert exit_status(tmp_path) == 75


def test_offline_mode_with_an_empty_cache_does_not(point_at, tmp_path):
    assert exit_status(tmp_path) == 1


def test_one_failure_is_outlasted_and_the_pinned_revision_is_fetched_once(hub, resnet_folder):
    hub.failures = [503]
    assert fetch(MODEL, "model.safetensors", []).read_bytes() == (resnet_folder / "model.safetensors").read_bytes()
    assert set(hub.asked) == {f"/{MODEL}/resolve/{REVISIONS[MODEL]}/model.safetensors"}
    hub.asked.clear()
    fetch(MODEL, "model.safetensors", [])
    assert not hub.asked


def test_a_restart_on_another_machine_needs_no_hub(hub, tmp_path, monkeypatch):
    stage = EditorStage(1, MODEL)
    run = RunFolder(tmp_path / "run")
    layers = backbone_job.load_backbone(stage, run)
    backbone_job.keep_backbone(MODEL, layers, run)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    hub.failures = [503] * 10
    assert (backbone_job.load_backbone(stage, run)["conv1"][0] == layers["conv1"][0]).all()
    with pytest.raises(cg.TransientError):
        backbone_job.load_backbone(stage, None)
