"""Tests `backbone.weights` with `torch.save` files and with a mock Hugging Face server."""

import argparse
import hashlib
import http.server
import json
import os
import threading

import custom_modules
import lightning
import pytest
import reference_models
import torch
import yaml
from parity import Run, assert_close, make_recipe
from safetensors.torch import load_file, save
from tiny_runs import get_error_message, get_last_checkpoint, run_expecting_error, run_headrace

import headrace as hr


@pytest.fixture(scope="module")
def recipe(images):
    return make_recipe("classify", images, precision="float32", max_steps=0)


@pytest.fixture(scope="module")
def network(recipe):
    torch.manual_seed(0)
    return reference_models.build_resnet(recipe["backbone"], 3)[0].to(memory_format=torch.channels_last)


def make_prefixed_state(prefix, network):
    return {prefix + name: value for name, value in network.state_dict().items()}


def make_zero_state(prefix, network):
    return {name: value * 0 for name, value in make_prefixed_state(prefix, network).items()}


def load_backbone_weights(directory, recipe, path, *overrides):
    return Run(directory, recipe, f"backbone.weights={path}", *overrides).get_tensors("model.backbone.")


def make_train_command(directory, recipe, weights):
    (directory / "input.yaml").write_text(yaml.safe_dump(recipe))
    return ["train", directory / "input.yaml", f"backbone.weights={weights}", "--out", directory / "run"]


SAVE_CASES = {
    "state_dict": (lambda network: network.state_dict(), {}),
    "parameters": (lambda network: network.state_dict(keep_vars=True), {}),
    "protocol 5": (
        lambda network: {"model": make_prefixed_state("_orig_mod.", network), "loss": 0.5},
        {"pickle_protocol": 5},
    ),
    "before PyTorch 1.6": (
        lambda network: {"epoch": 2**70, "state_dict": make_prefixed_state("module.", network)},
        {"_use_new_zipfile_serialization": False},
    ),
    "with a teacher": (
        lambda network: (
            make_zero_state("momentum_backbone.", network) | make_prefixed_state("backbone.", network)
        ),
        {},
    ),
}


@pytest.mark.parametrize("case", SAVE_CASES)
def test_weights_load_from_torch_save_files(tmp_path, recipe, network, case):
    make_checkpoint, options = SAVE_CASES[case]
    torch.save(make_checkpoint(network), tmp_path / "weights.pth", **options)
    assert_close(load_backbone_weights(tmp_path, recipe, tmp_path / "weights.pth"), network.state_dict(), 0)


class PicklePayload:
    """Creates a directory when it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_lightning_checkpoint_is_read_without_running_its_code(tmp_path, recipe, network):
    module = lightning.LightningModule()
    module.backbone, module.head = network, torch.nn.Linear(2, 2)
    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_checkpointing=False)
    trainer.strategy.connect(module)
    module.on_save_checkpoint = lambda checkpoint: checkpoint.update(
        options=argparse.Namespace(a=PicklePayload(tmp_path / "ran"))
    )
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    assert_close(load_backbone_weights(tmp_path, recipe, tmp_path / "last.ckpt"), network.state_dict(), 0)
    assert not (tmp_path / "ran").exists()
    torch.load(tmp_path / "last.ckpt", weights_only=False)
    assert (tmp_path / "ran").exists()


def test_weights_prefix_selects_one_of_two_networks(tmp_path, recipe, network):
    torch.save(
        make_zero_state("encoder_k.", network) | make_prefixed_state("encoder_q.", network),
        tmp_path / "moco.pth",
    )
    assert "under encoder_k. and encoder_q.; select" in run_expecting_error(
        *make_train_command(tmp_path, recipe, tmp_path / "moco.pth")
    )
    loaded_weights = load_backbone_weights(
        tmp_path, recipe, tmp_path / "moco.pth", "backbone.weights_prefix=encoder_q"
    )
    assert_close(loaded_weights, network.state_dict(), 0)


def test_a_custom_module_loads_a_file_with_an_extra_classifier(tmp_path, recipe):
    full_model = custom_modules.build_efficientnet(num_classes=10).half()
    torch.save(full_model.state_dict(), tmp_path / "full.pth")
    hr.save_module(custom_modules.build_efficientnet(), tmp_path / "custom.pt")
    expected = {name: value for name, value in full_model.state_dict().items() if "classifier" not in name}
    assert_close(
        load_backbone_weights(
            tmp_path, recipe | {"backbone": str(tmp_path / "custom.pt")}, tmp_path / "full.pth"
        ),
        expected,
        0,
    )


def test_files_without_weights_are_rejected(tmp_path, recipe, network):
    path = tmp_path / "weights.pth"
    torch.save(network, path)
    assert "save the module's state_dict()" in run_expecting_error(
        *make_train_command(tmp_path, recipe, path)
    )
    path.write_bytes(path.read_bytes()[:5000])
    assert "is truncated or corrupt" in run_expecting_error(*make_train_command(tmp_path, recipe, path))
    path.write_text("<html>Sign in</html>")
    assert "neither a safetensors file nor a torch.save file" in run_expecting_error(
        *make_train_command(tmp_path, recipe, path)
    )
    hr.save_module(torch.nn.Linear(1, 1), path)
    assert f"pass it as backbone={path}" in run_expecting_error(*make_train_command(tmp_path, recipe, path))


@pytest.fixture
def hub_environment(tmp_path, network):
    """Serves one model on loopback, and yields the environment that directs the client to it."""
    weights = save({name: value.contiguous() for name, value in network.state_dict().items()})
    config = json.dumps({"pretrained_cfg": {"mean": [0.1, 0.2, 0.3], "std": [0.5, 0.5, 0.5]}}).encode()
    files = {
        "/timm/resnet18.tiny/resolve/main/model.safetensors": weights,
        f"/timm/resnet18.tiny/resolve/{'0' * 40}/config.json": config,
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(self.path, b"")
            exists = bool(content)
            self.send_response(200 if exists else 404)
            headers = {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": "0" * 40}
            for name, value in (headers if exists else {"X-Error-Code": "RepoNotFound"}).items():
                self.send_header(name, value)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        server.shutdown()


def test_timm_weights_are_downloaded_by_name(tmp_path, recipe, network, hub_environment):
    run_headrace(*make_train_command(tmp_path, recipe, "timm/resnet18.tiny"), env=hub_environment)
    state = load_file(get_last_checkpoint(tmp_path / "run"))
    assert all(
        torch.equal(state[name], value)
        for name, value in make_prefixed_state("model.backbone.", network).items()
    )

    unnormalized_command = [
        *make_train_command(tmp_path, recipe, "timm/resnet18.tiny")[:-1],
        tmp_path / "unnormalized",
        "data.views=[RGB]",
    ]
    assert (
        "{name: Normalize, mean: [0.1, 0.2, 0.3]"
        in run_headrace(*unnormalized_command, env=hub_environment).stderr
    )

    offline_environment = hub_environment | {"HF_HUB_OFFLINE": "1"}
    run_headrace(
        *make_train_command(tmp_path, recipe, "hf-hub:timm/resnet18.tiny")[:-1],
        tmp_path / "cached",
        env=offline_environment,
    )
    missing_model_command = [*make_train_command(tmp_path, recipe, "timm/resnet18")[:-1], tmp_path / "absent"]
    assert "timm's names end in a tag" in run_expecting_error(*missing_model_command, env=hub_environment)
    assert "is not in the cache" in get_error_message(
        run_headrace(*missing_model_command, env=offline_environment, status=1).stderr
    )
    missing_python_environment = hub_environment | {"HEADRACE_PYTHON": str(tmp_path / "python")}
    assert "set HEADRACE_PYTHON" in get_error_message(
        run_headrace(*missing_model_command, env=missing_python_environment, status=1).stderr
    )
