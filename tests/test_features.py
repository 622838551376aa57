import numpy as np
import pytest
from numpy.testing import assert_allclose

import nnklearn

torch = pytest.importorskip("torch")
nn = torch.nn
torch.manual_seed(0)
IMAGES = torch.randn(10, 1, 6, 6)


def network():
    return nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.ReLU(inplace=True), nn.Dropout(), nn.Flatten(), nn.Linear(64, 3)
    )


def test_the_output_is_taken_in_evaluation_mode_and_the_module_is_left_alone(capsys):
    module = network()
    module[0].eval()
    loader = torch.utils.data.DataLoader(list(zip(IMAGES.double(), range(10), strict=True)), 4)
    found = nnklearn.features.extract(module, loader)
    assert "3/3" in capsys.readouterr().err
    assert [layer.training for layer in module] == [False, True, True, True, True]
    assert_allclose(found, module.eval()(IMAGES).detach(), atol=1e-6)


def test_a_layer_is_pooled_before_later_layers_overwrite_it():
    module = network()
    for layer in ("0", module[0]):
        found = nnklearn.features.extract(
            module, np.split(IMAGES.numpy(), 2), layer=layer, progress=False
        )
        assert_allclose(found, module[0](IMAGES).mean(dim=(2, 3)).detach(), atol=1e-6)


def test_tokens_are_averaged_under_their_mask():
    class Encoder(nn.Module):
        def forward(self, values, attention_mask):
            return {"last_hidden_state": values}

    batch = {
        "values": torch.tensor([[[1.0], [3], [99]]]),
        "attention_mask": torch.tensor([[1, 1, 0]]),
    }
    assert nnklearn.features.extract(Encoder(), [batch], progress=False) == 2


@pytest.mark.parametrize(
    ("batches", "layer", "message"),
    [
        ([IMAGES], "head", "no layer 'head'. It has: 0, 1"),
        (IMAGES, None, "iterable of batches"),
        ([], None, "empty"),
    ],
)
def test_mistakes_are_named(batches, layer, message):
    with pytest.raises(ValueError, match=message):
        nnklearn.features.extract(network(), batches, layer=layer, progress=False)
