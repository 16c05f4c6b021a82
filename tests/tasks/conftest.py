import parity
import pytest


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    return parity.write_images(tmp_path_factory.mktemp("images"))


@pytest.fixture(scope="session")
def make_reference(tmp_path_factory):
    """A factory for a recipe's PyTorch reference model, with the CLI's initial weights."""
    initial_weights = {}

    def build_model(recipe):
        key = repr((recipe["task"], recipe["backbone"]))
        if key not in initial_weights:
            run = parity.Run(tmp_path_factory.mktemp("start"), recipe, "max_steps=0", "device=cpu")
            initial_weights[key] = run.get_tensors("model.")
        return parity.load_reference_model(recipe, initial_weights[key])

    return build_model
