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


def test_modes_are_restored_through_a_modules_own_train():
    class Merging(nn.Linear):
        """As a low-rank adapter does, it folds an update into its weight for evaluation."""

        merged = False

        def train(self, mode=True):
            self.merged = not mode
            return super().train(mode)

    module = nn.Sequential(nn.Flatten(), Merging(36, 5), Merging(5, 2).eval())
    nnklearn.features.extract(module, [IMAGES], progress=False)
    assert [(one.training, one.merged) for one in module[1:]] == [(True, False), (False, True)]


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_scripted_module_runs_as_a_whole():
    module = network()
    scripted = torch.jit.script(module)
    expected = module.eval()(IMAGES).detach()
    assert_allclose(nnklearn.features.extract(scripted, [IMAGES], progress=False), expected, 1e-5)
    assert scripted.training
    with pytest.raises(ValueError, match="TorchScript"):
        nnklearn.features.extract(scripted, [IMAGES], layer="0", progress=False)
    frozen = torch.jit.freeze(scripted.eval())
    assert_allclose(nnklearn.features.extract(frozen, [IMAGES], progress=False), expected, 1e-5)


@pytest.mark.parametrize("as_tuple", [False, True])
def test_a_batch_with_labels_gives_features_and_not_the_loss(as_tuple):
    class Classifier(nn.Module):
        def forward(self, values, labels):
            output = {"loss": (values[:, 0] - labels).mean(), "logits": 2 * values}
            return tuple(output.values()) if as_tuple else output

    batch = {"values": torch.eye(3), "labels": torch.zeros(3)}
    assert_allclose(nnklearn.features.extract(Classifier(), [batch], progress=False), 2 * np.eye(3))


@pytest.mark.parametrize(
    ("batches", "layer", "message"),
    [
        ([IMAGES], "head", "no layer 'head'. Its layers are: 0, 1"),
        (IMAGES, None, "iterable of batches"),
        ([], None, "empty"),
    ],
)
def test_mistakes_are_named(batches, layer, message):
    with pytest.raises(ValueError, match=message):
        nnklearn.features.extract(network(), batches, layer=layer, progress=False)
