"""Pick the pretrained network that will do best on new, unlabelled, shifted images.

For each network: train a classifier on clean digits, learn how its accuracy falls with distance
on shifts that we make ourselves, and predict its accuracy on the new set from that set's distance.
Needs torch and transformers.
"""

import numpy as np
import torch
from scipy import ndimage
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel

from nnklearn import dataset_distance, features, fit_power_law

NETWORKS = ["microsoft/resnet-50", "facebook/dinov2-small"]

rng, digits = np.random.default_rng(0), load_digits()
images, y = ndimage.zoom(digits.images / 16, (1, 7, 7), order=1), digits.target
trained, clean, shifted, new = np.split(rng.permutation(len(y))[:1400], [800, 1000, 1200])


def noisy(rows, level):
    return images[rows] + rng.normal(0, level, images[rows].shape)


def embed(network, grey):
    batches = torch.tensor(2 * grey - 1)[:, None].expand(-1, 3, -1, -1).split(100)
    return features.extract(network, batches, progress=False)


practice = [noisy(shifted, level) for level in (0, 0.03, 0.06, 0.1, 0.15, 0.25)]
unlabelled = images[new] * rng.normal(1, 0.2, images[new].shape)  # Speckle: not practised.

expected = {}
for name in NETWORKS:
    network = AutoModel.from_pretrained(name)
    model = LogisticRegression(max_iter=2000).fit(embed(network, images[trained]), y[trained])
    X, Q = embed(network, images[clean]), embed(network, unlabelled)
    sets = [embed(network, one) for one in practice]
    law = fit_power_law(
        [dataset_distance(X, one).value for one in sets],
        [model.score(one, y[shifted]) for one in sets],
    )
    expected[name] = law.predict(dataset_distance(X, Q).value)
    print(f"{name}: predicted accuracy {expected[name]:.2f}, true {model.score(Q, y[new]):.2f}")
print("Choose", max(expected, key=expected.get))
