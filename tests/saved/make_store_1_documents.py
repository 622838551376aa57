"""A store of format version 1 that the LangChain adapter wrote, and pickles of what it returned."""

import pickle
from pathlib import Path

FOLDER = Path(__file__).with_name("store_1_documents")
RESULTS = Path(__file__).with_name("store_1_results.pickle")
START = "https://example.org/" + "a/" * 150
TEXTS = {"pay": "the salaries of 2024", "menu": "soup and salad", "map": "floors " * 20, "old": "x"}
METADATA = {
    "pay": {"groups": ["hr", "board"], "page": {"n": 1, "at": [[0, 1]]}, "url": f"{START}1"},
    "menu": {"groups": ["all"], "url": f"{START}2", "title": "t" * 64 + "1"},
    "map": {"groups": None, "title": "t" * 64 + "2"},
    "old": {},
}


class Lengths:
    def embed_query(self, text):
        return [len(text), 1]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


if __name__ == "__main__":
    from nnklearn.langchain import NNKVectorStore

    vectors = NNKVectorStore(Lengths(), FOLDER, metric="euclidean")
    with vectors.store as store:
        vectors.add_texts(TEXTS.values(), list(METADATA.values()), ids=list(TEXTS))
        store.remove(["old"])
        RESULTS.write_bytes(pickle.dumps([store.search([[14, 1]], 1), store.get(["menu"])]))
