import http.server
import os
import socket
import subprocess
import sys
import threading

import pytest

from lanseg.config.schema import ModelConfig
from lanseg.models import build_model
from lanseg.models.catalog import HUB_REVISIONS, default_lr, find_entry, pretrained_file, resolve
from lanseg.system.errors import LansegError

REVISION = HUB_REVISIONS["resnet18"]
FETCH = """
import sys
from lanseg.config.schema import ModelConfig
from lanseg.system.errors import LansegError
from lanseg.models.catalog import pretrained_file
try:
    print(pretrained_file(ModelConfig()).read_text())
except LansegError as error:
    print(error)
assert "paddle" not in sys.modules
"""


def fetch(home, port, **extra):
    """What a new process gets for the default encoder from a hub on this port."""
    ours = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    ours = {name: value for name, value in ours.items() if not name.lower().endswith("_proxy")}
    ours |= {"HF_HOME": str(home), "HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HUB_DISABLE_TELEMETRY": "1", **extra}
    return subprocess.check_output([sys.executable, "-c", FETCH], env=ours, text=True, timeout=120).strip()


@pytest.fixture
def hub():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.server.requests.append(self.path)
            self.send_response(self.server.status)
            for name, value in {"X-Repo-Commit": REVISION, "ETag": '"abc"', "Content-Length": "7"}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"weights")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_weights_are_downloaded_once_and_then_need_no_network(hub, tmp_path):
    assert fetch(tmp_path, hub.server_port) == "weights"
    assert {path for path in hub.requests if "/resolve/" in path} == {
        f"/timm/resnet18.a1_in1k/resolve/{REVISION}/model.safetensors"
    }
    hub.requests.clear()
    assert fetch(tmp_path, hub.server_port) == "weights"
    assert hub.requests == []


@pytest.mark.slow
def test_a_hub_that_refuses_names_the_way_out(hub, tmp_path):
    hub.status = 403
    message = fetch(tmp_path, hub.server_port)
    assert "403" in message and "--no-pretrained" in message and "model.pretrained=FILE" in message


def test_a_users_own_network_has_no_encoder_and_the_plain_recipe():
    config = ModelConfig(name="my.nets:small")
    assert (resolve(config).encoder, pretrained_file(config)) == (None, None)
    assert (find_entry(config.name).recipe, default_lr(config, "adamw")) == ({"optimizer": {"name": "adamw"}}, 1e-3)


@pytest.mark.parametrize(("silent", "extra"), [(False, {}), (False, {"HF_HUB_OFFLINE": "1"}), (True, {})])
@pytest.mark.slow
def test_a_hub_that_cannot_be_reached_names_the_way_out(tmp_path, silent, extra):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if silent:
            port.listen()
        message = fetch(tmp_path, port.getsockname()[1], HF_HUB_ETAG_TIMEOUT="1", **extra)
    assert "timm/resnet18.a1_in1k" in message and "--no-pretrained" in message


def test_defaults():
    assert resolve(ModelConfig()).encoder == "resnet18"
    assert resolve(ModelConfig(name="unet")).encoder is None
    starts = ModelConfig(name="lanelite", pretrained=False), ModelConfig(), ModelConfig(pretrained=False)
    assert [default_lr(config, "adamw") for config in starts] == [7.5e-3, 5e-3, 1e-3]


@pytest.mark.parametrize("config", [ModelConfig(name="unet"), ModelConfig(encoder="xception_slim")])
def test_a_network_with_no_published_weights_starts_from_random_ones(config):
    assert pretrained_file(config) is None


def test_a_local_file_or_its_folder_or_nothing(tmp_path):
    file = tmp_path / "model.safetensors"
    with pytest.raises(LansegError, match=r"model.safetensors do not exist.*--no-pretrained"):
        pretrained_file(ModelConfig(pretrained=str(file)))
    file.touch()
    assert [pretrained_file(ModelConfig(pretrained=str(path))) for path in (file, tmp_path)] == [file, file]
    assert pretrained_file(ModelConfig(pretrained=False)) is None
    with pytest.raises(LansegError, match=r"only ResNet encoders.*--weights"):
        pretrained_file(ModelConfig(name="unet", pretrained=str(file)))


@pytest.mark.parametrize(
    ("name", "class_count", "options", "message"),
    [
        ("deeplabv3", 2, {}, "Did you mean 'deeplabv3p'"),
        ("deeplabv3p", 2, {"encoder": "resnet-50"}, "Did you mean 'resnet50'"),
        ("unet", 2, {"encoder": "resnet18"}, "no choice of encoder.*deeplabv3p or lanelite or pannet"),
        ("lanelite", 2, {"norm": "groups"}, "Did you mean 'group'"),
        ("lanelite", 1, {}, "background is a class"),
    ],
)
def test_mistakes_come_with_the_fix(name, class_count, options, message):
    with pytest.raises(LansegError, match=message):
        build_model(name, class_count, **options)
