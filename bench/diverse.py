"""`diverse=True` beside plain top-k and maximal marginal relevance, on texts with near copies.

A query is an ambiguous noun. Its topics are its senses in WordNet, each a text "word: definition",
and the store holds the senses of all the queries. Needs Debian's wordnet-base.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import harness
import numpy as np
from results import row, table

import nnklearn

NOUNS = Path("/usr/share/wordnet/data.noun")
N_WORDS, FEWEST_SENSES, K, CANDIDATES = 120, 6, 5, 20


def senses(rng):
    found = defaultdict(list)
    for line in NOUNS.read_text().splitlines():
        if not line.startswith(" "):
            fields, gloss = line.split(" | ", 1)
            found[fields.split()[4]].append(gloss.split('"')[0].strip("; "))
    words = [word for word, some in found.items() if len(some) >= FEWEST_SENSES and word.isalpha()]
    return {word: found[word] for word in rng.choice(words, N_WORDS, replace=False).tolist()}


def near_copy(text, rng):
    """As a page that was scraped twice: a word is lost, or boilerplate is added."""
    words, edit = text.split(), int(rng.integers(3))
    if edit == 0:
        del words[rng.integers(1, len(words))]
    before = [str(rng.choice(["Glossary.", "Definition of", "See also"]))] * (edit == 1)
    return " ".join(before + words + [f"(page {rng.integers(99)})"] * (edit == 2))


def embed(texts):
    import torch
    from transformers import AutoModel, AutoTokenizer

    name, parts = "sentence-transformers/all-MiniLM-L6-v2", []
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    order = np.argsort(list(map(len, texts)))
    with torch.inference_mode():
        for some in np.array_split(order, len(texts) // 64 + 1):
            limits = {"padding": True, "truncation": True, "max_length": 256}  # The model's own.
            tokens = tokenizer([texts[i] for i in some], return_tensors="pt", **limits)
            parts.append((model(**tokens)[0] * tokens["attention_mask"][..., None]).sum(1))
    return torch.nn.functional.normalize(torch.cat(parts)).numpy()[np.argsort(order)]


def choices(store, X, Q, where):
    """For each method, the ids that it gives each query."""
    from langchain_core.vectorstores.utils import maximal_marginal_relevance

    near = store.search(Q, CANDIDATES, where=where).ids
    found = {"the nearest": [ids[:K] for ids in near]}
    for share in 0.7, 0.5, 0.3:
        found[f"maximal marginal relevance, λ = {share}"] = [
            [ids[i] for i in maximal_marginal_relevance(query, X[ids], share, K)]
            for query, ids in zip(Q, near, strict=True)
        ]
    polytopes = store.search(Q, CANDIDATES, where=where, diverse=True).ids
    found[f"diverse=True, the first {K}"] = [ids[:K] for ids in polytopes]
    return found | {"diverse=True, whole": polytopes}


def texts(_):
    rng, entries = np.random.default_rng(0), []
    words = senses(rng)
    for word, glosses in words.items():
        for gloss in glosses:
            text, sense = f"{word}: {gloss}", len(entries)
            versions = [text] + [near_copy(text, rng) for _ in range(rng.integers(5))]
            entries += [(one, word, sense) for one in versions]
    written, word_of, sense_of = map(np.array, zip(*entries, strict=True))
    X, Q = np.split(embed([*written.tolist(), *words]), [len(written)])
    original = sense_of == np.arange(len(X))
    columns = "results", "cosine to the query", "about the word", "repeats", "senses covered"
    with tempfile.TemporaryDirectory() as place, nnklearn.Store(place) as store:
        store.add(X, ids=range(len(X)), metadata=[{"original": one} for one in original])
        for title, where in [
            (f"{len(X):,} texts, each sense with up to four near copies", None),
            (f"The {original.sum():,} originals alone", {"original": True}),
        ]:
            table(f"{title}: means over {N_WORDS} words", "method", *columns)
            for name, found in choices(store, X, Q, where).items():
                figures = [
                    (
                        len(ids),
                        np.mean(X[ids] @ query),
                        np.mean(word_of[ids] == word),
                        1 - len(set(sense_of[ids])) / len(ids),
                        len(set(sense_of[ids][word_of[ids] == word])),
                    )
                    for ids, query, word in zip(found, Q, words, strict=True)
                ]
                forms = ".1f", ".3f", ".0%", ".0%", ".2f"
                row(name, *map(format, np.mean(figures, axis=0), forms))


if __name__ == "__main__":
    harness.run_parts(__doc__, texts)
