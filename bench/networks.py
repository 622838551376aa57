"""The pretrained networks behind the features files. Run it to rebuild those files."""

import inputs
import numpy as np
import torch
from transformers import AutoModel

from nnklearn import features

# name: (Hugging Face model, input size)
NETWORKS = {"resnet50": ("microsoft/resnet-50", 128), "dinov2": ("facebook/dinov2-small", 112)}


def load(name):
    return AutoModel.from_pretrained(NETWORKS[name][0]).eval()


def pixels(images, name):
    """Grey or colour images from 0 to 255, resized and given ImageNet's mean and deviation."""
    batch = torch.as_tensor(np.asarray(images, np.float32)) / 255
    batch = batch[:, None].expand(-1, 3, -1, -1) if batch.ndim == 3 else batch.permute(0, 3, 1, 2)
    batch = torch.nn.functional.interpolate(batch, NETWORKS[name][1], mode="bilinear")
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (batch - mean) / deviation


def embed(model, name, images, progress=False):
    batches = (pixels(images[i : i + 50], name) for i in range(0, len(images), 50))
    return features.extract(model, batches, progress=progress)


if __name__ == "__main__":
    folder = inputs.arguments(__doc__).parse_args().data
    for data in ("cifar10", "omniglot"):
        file = np.load(folder / f"{data}_images.npz")
        for name in NETWORKS:
            X = embed(load(name), name, file["images"], progress=True)
            np.savez_compressed(folder / f"{data}_{name}.npz", X=X.astype(np.float16), y=file["y"])
