"""A model's accuracy on corrupted CIFAR-10 images against their distance from the clean ones."""

import io

import inputs
import matplotlib.pyplot as plt
import networks
import numpy as np
from harness import PICTURES, run_parts
from PIL import Image
from results import row, table
from scipy import ndimage
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import euclidean_distances

from nnklearn import dataset_distance, fit_power_law, plot

COUNT = 200


def through_pillow(images, change):
    return np.array([change(Image.fromarray(image.astype(np.uint8))) for image in images], float)


def jpeg(image, quality):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


def elastic(x, size, rng):
    grid = np.indices(x.shape, float)
    field = ndimage.gaussian_filter(rng.normal(size=(2, *x.shape[:3], 1)), (0, 0, 3, 3, 0))
    grid[1:3] += size * field / field.std()
    return ndimage.map_coordinates(x, grid, order=1, mode="reflect")


# name: (function of images, level and a generator; five levels)
CORRUPTIONS = {
    "Gaussian noise": (lambda x, s, rng: x + rng.normal(0, s, x.shape), (3, 6, 10, 15, 24)),
    "shot noise": (lambda x, s, rng: rng.poisson(x / s) * s, (0.1, 0.3, 0.8, 2, 5)),
    "impulse noise": (
        lambda x, s, rng: np.where(rng.random(x.shape) < s, 255 * rng.integers(2, size=x.shape), x),
        (0.002, 0.005, 0.01, 0.025, 0.06),
    ),
    "blur": (lambda x, s, _: ndimage.gaussian_filter(x, (0, s, s, 0)), (0.4, 0.6, 0.8, 1.1, 1.6)),
    "motion blur": (lambda x, s, _: ndimage.uniform_filter1d(x, s, axis=2), (2, 3, 4, 6, 9)),
    "contrast": (
        lambda x, s, _: s * x + (1 - s) * x.mean(axis=(1, 2), keepdims=True),
        (0.7, 0.4, 0.2, 0.1, 0.05),
    ),
    "elastic": (elastic, (0.3, 0.6, 1, 1.5, 2.2)),
    "JPEG": (lambda x, s, _: through_pillow(x, lambda image: jpeg(image, s)), (60, 40, 25, 15, 7)),
}


def frechet(a, b):
    ca, cb = ((x - x.mean(axis=0)) / np.sqrt(len(x) - 1) for x in (a, b))
    shared = np.linalg.svd(ca @ cb.T, compute_uv=False).sum()
    return (
        np.sum((a.mean(axis=0) - b.mean(axis=0)) ** 2) + np.sum(ca**2) + np.sum(cb**2) - 2 * shared
    )


def mmd(a, b):
    scale = np.median(euclidean_distances(a, squared=True))
    aa, bb, ab = (
        np.exp(-euclidean_distances(*pair, squared=True) / scale).mean()
        for pair in ((a, a), (b, b), (a, b))
    )
    return np.sqrt(max(0, aa + bb - 2 * ab))


DISTANCES = {
    "NNK": lambda clean, other: dataset_distance(clean, other).value,
    "kNN": lambda clean, other: dataset_distance(clean, other, method="knn").value,
    "Fréchet": frechet,
    "MMD": mmd,
}


def accuracy_law(folder):
    file, rng = np.load(folder / "cifar10_images.npz"), np.random.default_rng(0)
    X, y = inputs.features(folder / "cifar10_dinov2.npz")
    tested, others, trained = np.split(rng.permutation(len(y)), [COUNT, 2 * COUNT])
    model = LogisticRegression(C=0.01, max_iter=1000).fit(X[trained], y[trained])
    network = networks.load("dinov2")
    images = file["images"][tested].astype(float)
    clean = networks.embed(network, "dinov2", images)
    shifted = [
        networks.embed(network, "dinov2", np.clip(corrupt(images, level, rng), 0, 255))
        for corrupt, levels in CORRUPTIONS.values()
        for level in levels
    ]
    names = np.repeat(list(CORRUPTIONS), 5)
    accuracy = np.array([model.score(rows, y[tested]) for rows in shifted])

    columns = [
        f"{what}, {which}"
        for which in ("same images", "other images")
        for what in ("Spearman", "error in points")
    ]
    table(
        f"{COUNT} images; clean accuracy {model.score(clean, y[tested]):.3f}",
        "distance",
        *columns,
    )
    for name, distance in DISTANCES.items():
        cells = []
        for base in (clean, X[others]):
            found, errors = np.array([distance(base, rows) for rows in shifted]), []
            for left_out in (names == kind for kind in CORRUPTIONS):
                law = fit_power_law(found[~left_out], accuracy[~left_out])
                errors.append(np.abs(law.predict(found[left_out]) - accuracy[left_out]))
            cells += [f"{spearmanr(found, accuracy).statistic:.3f}", f"{100 * np.mean(errors):.1f}"]
        row(name, *cells)

    figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    for ax, method in zip(axes, ("NNK", "kNN"), strict=True):
        found = [dataset_distance(clean, rows, method=method.lower()) for rows in shifted]
        plot.accuracy_against_distance(
            [d.value for d in found],
            accuracy,
            groups=names,
            stds=[d.std for d in found],
            clean_accuracy=model.score(clean, y[tested]),
            ax=ax,
        ).set_xlabel(f"{method}(clean | corrupted)")
    axes[1].get_legend().remove()
    figure.savefig(PICTURES / "corruptions.png", dpi=100)


if __name__ == "__main__":
    run_parts(__doc__, accuracy_law)
