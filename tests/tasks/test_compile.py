"""Tests the recipe key `compile` against eager runs, which test_custom_modules.py compares with PyTorch."""

import pytest
import torch
import yaml
from parity import CLASS_COUNT, Run, assert_close, make_recipe
from tiny_runs import assert_same_bits, run_expecting_error
from torch import nn
from torch.nn import functional

import headrace as hr


def build_module():
    class ReverseGradient(torch.autograd.Function):
        @staticmethod
        def forward(context, features):
            return features.clone()

        @staticmethod
        def backward(context, gradient):
            return -gradient

    class TinyNetwork(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 4, 6, 6), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
            self.hidden = nn.Linear(64, 8)
            self.attention = nn.MultiheadAttention(4, 1, dropout=0.3, batch_first=True)
            self.head = nn.Linear(8, CLASS_COUNT)
            self.register_buffer("compiled_call_count", torch.tensor(0))

        def forward(self, images):
            self.compiled_call_count += int(torch.compiler.is_compiling())
            # This view of a channels-last tensor needs the trainer's override.
            features = self.hidden(self.stem(images).view(len(images), -1))
            features = functional.gelu(features) + 0.5 * ReverseGradient.apply(features).tanh()
            tokens = features.unflatten(1, (2, 4))
            tokens = tokens + self.attention(tokens, tokens, tokens, need_weights=False)[0]
            return self.head(functional.dropout(tokens.flatten(1), 0.3, self.training))

    torch.manual_seed(0)
    return TinyNetwork()


@pytest.mark.timeout(900)
def test_compiled_runs_match_an_eager_run_and_resume_bit_for_bit(tmp_path, images):
    hr.save_module(build_module(), tmp_path / "custom.pt")
    recipe = make_recipe("classify", images, model=str(tmp_path / "custom.pt"), ema=0.5, eval_every=1)
    recipe["optimizer"]["lr"] = 0.05
    expected_state = Run(tmp_path / "eager", recipe).state
    assert expected_state.pop("model.model.compiled_call_count") == 0

    recipe["compile"] = True
    for process_count in (1, 2):
        run = Run(tmp_path / f"compiled{process_count}", recipe, process_count=process_count)
        # Only the 6 training steps are compiled, and no probe or evaluation.
        assert run.state["model.model.compiled_call_count"] == 6
        names = [name for name in expected_state if not name.endswith("compiled_call_count")]
        assert_close(*({name: state[name] for name in names} for state in (run.state, expected_state)), 1e-8)
    Run(tmp_path / "resumed", recipe, "max_steps=4", process_count=2)
    assert_same_bits(Run(tmp_path / "resumed", recipe, process_count=2).directory, run.directory)


def test_compile_rejects_a_built_in_network(tmp_path, images):
    (tmp_path / "input.yaml").write_text(yaml.safe_dump(make_recipe("classify", images, compile=True)))
    message = run_expecting_error("train", tmp_path / "input.yaml", "--out", tmp_path / "run")
    assert "compile" in message and "only to a Python backbone, model or task" in message
