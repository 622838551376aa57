"""A LangChain vector store. It needs the langchain extra."""

import json
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from nnklearn._data.ids import BadId
from nnklearn._search.index.files import FilePath
from nnklearn._store.filters import Where
from nnklearn._store.metadata import Metadata
from nnklearn._store.store import Records, Store
from nnklearn._util.checks import check_count

__all__ = ["NNKVectorStore"]

# The keys under which a record holds a document's text, and its lists and dicts as JSON.
_TEXT, _NESTED = "_text", "_nested"


def _record(text: str, metadata: dict[str, Any]) -> dict[str, Any]:
    if _TEXT in metadata or _NESTED in metadata:
        raise ValueError(f"The metadata keys {_TEXT!r} and {_NESTED!r} are the store's own.")
    nested = {key: one for key, one in metadata.items() if isinstance(one, list | tuple | dict)}
    record = {key: one for key, one in metadata.items() if key not in nested} | {_TEXT: text}
    return record | {_NESTED: json.dumps(nested)} if nested else record


def _document(name: object, record: Metadata) -> Document:
    text, nested = record.pop(_TEXT, ""), json.loads(str(record.pop(_NESTED, "{}")))
    return Document(str(text), id=str(name), metadata=record | nested)


def _delete(folder: FilePath, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker that ends must leave it to the others.
        shutil.rmtree(folder, ignore_errors=True)


class NNKVectorStore(VectorStore):
    """LangChain's `VectorStore` over a `Store`.

    Embeddings are kept as float32. Lists and dicts among a document's metadata are kept as JSON,
    and cannot be filtered by. A score is the store's distance, so lower is nearer.

    Parameters
    ----------
    embedding : Embeddings
    path : str or path-like, default=None
        The store's folder. None makes a temporary one, which lasts as long as `store`.
    metric : str, default=None
        As in `Store`.
    n_jobs : int or None, default=None
        Threads. None uses every core.

    Attributes
    ----------
    store : Store

    Examples
    --------
    >>> from langchain_core.embeddings import DeterministicFakeEmbedding
    >>> from nnklearn.langchain import NNKVectorStore
    >>> vectors = NNKVectorStore.from_texts(["tea", "rain"], DeterministicFakeEmbedding(size=8))
    >>> vectors.similarity_search("rain", k=1)[0].page_content
    'rain'
    """

    def __init__(
        self,
        embedding: Embeddings,
        path: FilePath | None = None,
        *,
        metric: str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        folder = tempfile.mkdtemp(prefix="nnklearn-") if path is None else path
        self.store, self._embedding = Store(folder, metric=metric, n_jobs=n_jobs), embedding
        if path is None:
            weakref.finalize(self.store, _delete, folder, os.getpid())

    @property
    def embeddings(self) -> Embeddings:
        """What turns texts into rows."""
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **options: Any,
    ) -> Self:
        """Open or create a store, and add the texts.

        Parameters
        ----------
        texts : list of str
        embedding : Embeddings
        metadatas, ids : list, default=None
            As in `add_texts`.
        options : dict
            `path`, `metric` and `n_jobs`.

        Returns
        -------
        NNKVectorStore
        """
        vectors = cls(embedding, **options)
        vectors.add_texts(texts, metadatas, ids=ids)
        return vectors

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **options: Any,
    ) -> list[str]:
        """Embed and store texts, all or none. One whose id is in use replaces the earlier.

        Parameters
        ----------
        texts : iterable of str
        metadatas : list of dict, default=None
        ids : list of str, default=None
            A text that has none gets a random one.
        options : dict
            Ignored, as is the `batch_size` that LangChain's indexing passes.

        Returns
        -------
        list of str
            The ids.
        """
        texts = list(texts)
        for name, given in ("metadatas", metadatas), ("ids", ids):
            if given and len(given) != len(texts):
                raise ValueError(f"{name} has {len(given)} entries for {len(texts)} texts.")
        names = [str(uuid.uuid4()) if one is None else one for one in ids or [None] * len(texts)]
        if texts:
            records = list(map(_record, texts, metadatas or [{}] * len(texts)))
            rows = np.array(self._embedding.embed_documents(texts), np.float32)
            self.store.add(rows, ids=names, metadata=records, replace=True)
        return names

    def delete(  # type: ignore[override]
        self, ids: list[str] | None = None, *, filter: Where | None = None
    ) -> bool:
        """Remove documents. An id that is not there is passed over.

        Parameters
        ----------
        ids : list of str, default=None
        filter : dict, default=None
            As `where` in `Store.remove`. This or `ids` must be given.

        Returns
        -------
        bool
            True.
        """
        self.store.remove(set(ids) if isinstance(ids, list) else ids, where=filter)
        return True

    def _present(self, ids: Iterable[Any]) -> dict[Any, Records]:
        found = {}
        for name in ids:
            with suppress(BadId):
                found[name] = self.store.get([name])
        return found

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Give the documents that are there.

        Parameters
        ----------
        ids : sequence of str

        Returns
        -------
        list of Document
        """
        return [_document(name, one.metadata[0]) for name, one in self._present(ids).items()]

    def _search(
        self,
        embedding: list[float],
        k: int,
        *,
        filter: Where | None = None,
        recall: float = 1.0,
        diverse: bool = False,
        fetch_k: int = 50,
    ) -> list[tuple[Document, float]]:
        count = max(check_count(k, "k"), fetch_k) if diverse else k
        query, where = np.array([embedding], np.float32), filter if len(self.store) else None
        found = self.store.search(query, count, where=where, recall=recall, diverse=diverse)
        documents = map(_document, found.ids[0], found.metadata[0])
        return list(zip(documents, found.distances[0].tolist(), strict=True))[:k]

    def similarity_search_with_score(
        self, query: str, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        """Find the nearest documents, with their distances.

        Parameters
        ----------
        query : str
        k : int, default=4
        options : dict
            `filter`, which is `Store.search`'s `where`, and `recall`. `diverse=True` gives the
            heaviest k of the NNK polytope among the `fetch_k` nearest, by default 50.

        Returns
        -------
        list of (Document, float)
        """
        return self._search(self._embedding.embed_query(query), k, **options)

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        """Find the nearest documents.

        Parameters
        ----------
        query : str
        k : int, default=4
        options : dict
            As in `similarity_search_with_score`.

        Returns
        -------
        list of Document
        """
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **options)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **options: Any
    ) -> list[Document]:
        """Find the documents that are nearest to an embedding.

        Parameters
        ----------
        embedding : list of float
        k : int, default=4
        options : dict
            As in `similarity_search_with_score`.

        Returns
        -------
        list of Document
        """
        return [document for document, _ in self._search(embedding, k, **options)]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        """Choose among the nearest documents by LangChain's maximal marginal relevance.

        Parameters
        ----------
        query : str
        k : int, default=4
        fetch_k : int, default=20
            How many to choose among.
        lambda_mult : float, default=0.5
            From 0, for the most varied, to 1, for the nearest.
        options : dict
            `filter` and `recall`.

        Returns
        -------
        list of Document
        """
        return self.max_marginal_relevance_search_by_vector(
            self._embedding.embed_query(query), k, fetch_k, lambda_mult, **options
        )

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **options: Any,
    ) -> list[Document]:
        """The same as `max_marginal_relevance_search`, for an embedding.

        Parameters
        ----------
        embedding : list of float
        k : int, default=4
        fetch_k : int, default=20
        lambda_mult : float, default=0.5
        options : dict

        Returns
        -------
        list of Document
        """
        near = self.similarity_search_by_vector(embedding, max(k, fetch_k), **options)
        present = self._present(document.id for document in near)
        near = [document for document in near if document.id in present]
        rows = [one.rows[0] for one in present.values()]
        return [
            near[i] for i in maximal_marginal_relevance(np.array(embedding), rows, lambda_mult, k)
        ]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        """LangChain's own scales, which take embeddings to be of unit length."""
        scales = {
            "cosine": self._cosine_relevance_score_fn,
            "euclidean": self._euclidean_relevance_score_fn,
            "inner_product": lambda distance: -distance,
        }
        if (metric := self.store.metric) not in scales:
            raise ValueError(f"The metric {metric!r} has no relevance from 0 to 1.")
        return lambda distance: min(1.0, max(0.0, scales[metric](distance)))
