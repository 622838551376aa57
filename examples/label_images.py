"""From a folder of images to few-shot labels, with a Hugging Face model.

    python examples/label_images.py FOLDER

FOLDER holds a subfolder of a few examples for each class, and beside them the images to label.
Needs torch, transformers and Pillow.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from transformers import AutoModel

from nnklearn import features, fewshot

MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]  # As in the network's training.


def pixels(path):
    image = np.asarray(Image.open(path).convert("RGB").resize((224, 224))) / 255
    return ((image - MEAN) / DEVIATION).transpose(2, 0, 1)


def images(folder, pattern):
    return sorted(
        p for p in folder.glob(pattern) if p.suffix.lower() in Image.registered_extensions()
    )


folder = Path(sys.argv[1])
examples, others = images(folder, "*/*"), images(folder, "*")
paths = examples + others
batches = (np.stack([pixels(path) for path in paths[i : i + 32]]) for i in range(0, len(paths), 32))
X = features.extract(AutoModel.from_pretrained("facebook/dinov2-small"), batches)

support, queries = np.split(X, [len(examples)])
labels = [path.parent.name for path in examples]
found = fewshot.classify(support, labels, queries, center=X.mean(axis=0))
for path, label, shares in zip(others, found.labels, found.probabilities, strict=True):
    print(f"{path.name}\t{label}\t{shares.max():.2f}")
