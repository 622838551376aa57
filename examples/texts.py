"""Embed texts, classify them, find wrong labels, explain, detect drift, save and reload.

The texts are the docstrings of Python's own library, labelled by their subject. Needs the
sentence-transformers package, which downloads a small model.
"""

import importlib
import inspect
import tempfile
from pathlib import Path

import joblib
import numpy as np
from sentence_transformers import SentenceTransformer

import nnklearn

SUBJECTS = {
    "numbers": ["math", "cmath", "statistics", "decimal", "fractions", "random"],
    "files": ["pathlib", "shutil", "tarfile", "zipfile", "tempfile", "glob"],
    "network": ["socket", "ssl", "ftplib", "smtplib", "imaplib", "http.client"],
    "dates": ["datetime", "calendar", "time", "zoneinfo"],
}


def docstrings(modules):
    """The first paragraph of every public function, class and method."""
    found = set()
    for module in map(importlib.import_module, modules):
        members = [value for name, value in vars(module).items() if not name.startswith("_")]
        for cls in filter(inspect.isclass, list(members)):
            members += [value for name, value in vars(cls).items() if not name.startswith("_")]
        found |= {
            " ".join((m.__doc__ or "").split("\n\n")[0].split()) for m in members if callable(m)
        }
    return sorted(text for text in found if len(text) > 30)


rng = np.random.default_rng(0)
pairs = [(text, subject) for subject, modules in SUBJECTS.items() for text in docstrings(modules)]
texts, labels = rng.permutation(np.array(pairs)).T
encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
X = encoder.encode(texts.tolist())
known, new = slice(200, None), slice(200)

model = nnklearn.NNKClassifier(kernel="cosine").fit(X[known], labels[known])
estimate = nnklearn.leave_one_out(model, X[known], labels[known])
print(f"{len(texts)} texts. Leave-one-out accuracy {estimate.score:.1%},", end=" ")
print(f"held-out accuracy {model.score(X[new], labels[new]):.1%}")

spoiled = labels.copy()
spoiled[:20] = np.where(labels[:20] == "files", "dates", "files")
suspects = nnklearn.audit.suspects(X, spoiled, kernel="cosine")
print(f"\n{np.sum(suspects.indices[:30] < 20)} of 20 spoiled labels are in the first 30 suspects:")
for row, suggested in zip(suspects.indices[:3], suspects.suggested, strict=False):
    print(f"  {spoiled[row]} → {suggested}: {texts[row][:70]}")

question = "How many days are there in February of this year?"
why = model.explain(encoder.encode([question]))
print(f"\n{question!r} is about {why.predictions[0]} (residual {why.residual[0]:.2f}), because of:")
for row, weight, label in zip(why.indices[0, :3], why.weights[0], why.labels[0], strict=False):
    print(f"  {weight:.2f} {label}: {texts[known][row][:70]}")

drifted = np.vstack([X[:150], encoder.encode(docstrings(["threading", "queue"])[:50])])
print()
for name, batch in [("A fresh batch", X[new]), ("One with a new subject", drifted)]:
    distance = nnklearn.dataset_distance(batch, model.index_)
    test = nnklearn.two_sample_test(batch, model.index_, random_state=0)
    print(f"{name}: distance {distance.value:.3f}, p = {test.pvalue:.3f}")

with tempfile.TemporaryDirectory() as folder:
    joblib.dump(model, Path(folder) / "model.joblib")
    reloaded = joblib.load(Path(folder) / "model.joblib")
print("\nThe reloaded model agrees:", np.all(reloaded.predict(X[new]) == model.predict(X[new])))
