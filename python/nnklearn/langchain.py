"""A LangChain vector store. Install nnklearn with its `langchain` extra to use this module."""

from __future__ import annotations

import re
import secrets
import tempfile
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self, cast

import numpy as np
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.runnables.config import run_in_executor
from langchain_core.vectorstores import VectorStore
from langchain_core.vectorstores.utils import maximal_marginal_relevance

from nnklearn._data.ids import BadId
from nnklearn._store.database.metadata import Metadata
from nnklearn._store.database.records import Id
from nnklearn._store.documents import metadata_of, record_of
from nnklearn._store.filters.parsing import Where
from nnklearn._store.results import Records
from nnklearn._store.store import Store, has_integer_ids, make_temporary
from nnklearn._util.checks import check_count, check_number
from nnklearn._util.types import FilePath

__all__ = ["NNKVectorStore"]

_INTEGER = re.compile(r"0|-?[1-9][0-9]*")


class _Hit(NamedTuple):
    document: Document
    distance: float
    fused_score: float | None  # It is None unless words took part in the search.


def _document(name: Id, record: Metadata, text: str | None) -> Document:
    if text is None:
        raise ValueError(
            f"The row {name!r} has no text, and so cannot be a document. Add it to the store with "
            "texts=, or through this class."
        )
    return Document(text, id=str(name), metadata=metadata_of(record))


def _with_text(query: str, options: dict[str, Any]) -> dict[str, Any]:
    """Turn `hybrid=True` into the words to search for."""
    if not options.pop("hybrid", False):
        return options
    if "text" in options:
        raise ValueError(
            "hybrid=True searches for the words of the query itself, so it cannot be combined "
            "with text."
        )
    return options | {"text": query}


class NNKVectorStore(VectorStore):
    """A LangChain `VectorStore` that keeps its documents in an `nnklearn.Store`.

    Each document becomes one row of the store, with its embedding as float32, its text and its
    metadata. A `filter` has the form of `where` in `Store.search`, and names a value inside nested
    metadata by its path, such as "page.number". A score is a distance, so a lower score means a
    nearer document. An argument that this class does not know raises an error, rather than being
    ignored.

    Parameters
    ----------
    embedding : Embeddings
        The model that turns texts into vectors.
    path : str or path-like, default=None
        The store's folder. With None a temporary folder is made, and is deleted once nothing refers
        to `store` any more.
    metric : str, default=None
        Any metric of `Index`. None uses the metric that the store already has, or "cosine" for a
        new store.
    read_only : bool, default=False
        Whether to refuse every write, as in `Store`.
    n_jobs : int or None, default=None
        The number of threads. None uses every core.

    Attributes
    ----------
    store : Store
        The store that holds the documents.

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
        read_only: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        folder = tempfile.mkdtemp(prefix="nnklearn-") if path is None else path
        self.store = Store(folder, metric=metric, read_only=read_only, n_jobs=n_jobs)
        self._embedding = embedding
        if path is None:
            make_temporary(self.store)

    @property
    def embeddings(self) -> Embeddings:
        """The model that turns texts into vectors."""
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        batch_size: int | None = None,
        **options: Any,
    ) -> Self:
        """Open or create a store, and add the texts to it.

        Parameters
        ----------
        texts : list of str
            The texts of the documents.
        embedding : Embeddings
            The model that turns texts into vectors.
        metadatas, ids : list, default=None
            The metadata and the id of each text, as in `add_texts`.
        batch_size : int, default=None
            How many texts to embed in one call of the model. None embeds them all at once.
        options : dict
            Further arguments of the constructor: `path`, `metric` and `n_jobs`.

        Returns
        -------
        NNKVectorStore
        """
        vectors = cls(embedding, **options)
        vectors.add_texts(texts, metadatas, ids=ids, batch_size=batch_size)
        return vectors

    def _stored(self, ids: Iterable[object]) -> list[Id]:
        """A document's id is a string. In a store of integer ids, it is the integer's digits."""
        names = list(map(str, [ids] if isinstance(ids, str) else ids))
        if not has_integer_ids(self.store):
            return [*names]
        return [int(name) if _INTEGER.fullmatch(name) else name for name in names]

    def add_texts(  # type: ignore[override]
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | int | None] | None = None,
        batch_size: int | None = None,
    ) -> list[str]:
        """Embed some texts and store them. If this fails, none of them is stored.

        A text whose id is already in use replaces the earlier document.

        Parameters
        ----------
        texts : iterable of str
            The texts of the documents.
        metadatas : list of dict, default=None
            The metadata of each text.
        ids : list of str or of int, default=None
            The id of each text. A text that has none gets a random one. The ids 7 and "7" are the
            same id.
        batch_size : int, default=None
            How many texts to embed in one call of the model. None embeds them all at once.

        Returns
        -------
        list of str
            The ids of the documents.
        """
        if isinstance(texts, str):
            raise ValueError("texts must be a list of strings, and not one string.")
        texts = list(texts)
        given_ids = [] if ids is None else list(ids)
        records = [] if metadatas is None else list(metadatas)
        for name, given in ("metadatas", records), ("ids", given_ids):
            if given and len(given) != len(texts):
                raise ValueError(f"{name} has {len(given)} entries for {len(texts)} texts.")
        size = len(texts) if batch_size is None else check_count(batch_size, "batch_size")
        if not texts:
            return []
        new_id = (lambda: secrets.randbits(63)) if has_integer_ids(self.store) else uuid.uuid4
        names = [new_id() if name is None else name for name in given_ids or [None] * len(texts)]
        metadata = [record_of(record or {}) for record in records] or None
        batches = (texts[start : start + size] for start in range(0, len(texts), size))
        rows = np.vstack(
            [np.array(self._embedding.embed_documents(b), np.float32) for b in batches]
        )
        self.store.add(rows, ids=self._stored(names), metadata=metadata, texts=texts, replace=True)
        return list(map(str, names))

    def delete(  # type: ignore[override]
        self, ids: list[str] | None = None, *, filter: Where | None = None
    ) -> bool:
        """Remove documents by their ids or by a filter. At least one of the two must be given.

        Parameters
        ----------
        ids : list of str, default=None
            The ids of the documents. An id that is not in the store is skipped.
        filter : dict, default=None
            A filter on the metadata, like `where` in `Store.remove`.

        Returns
        -------
        bool
            It is always True, since a failure raises an error.
        """
        kind = int if has_integer_ids(self.store) else str
        names = None if ids is None else {n for n in self._stored(ids) if isinstance(n, kind)}
        self.store.remove(cast("set[str] | set[int] | None", names), where=filter)
        return True

    def _present(self, ids: Iterable[object]) -> dict[str, Records]:
        found = {}
        for name in self._stored(ids):
            with suppress(BadId):
                found[str(name)] = self.store.get([name])
        return found

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        """Return the documents that have these ids.

        Parameters
        ----------
        ids : sequence of str
            The ids of the documents. An id that is not in the store is skipped.

        Returns
        -------
        list of Document
        """
        found = self._present(ids).values()
        return [_document(row.ids[0], row.metadata[0], row.texts[0]) for row in found]

    def _search(
        self,
        embedding: list[float],
        k: int,
        *,
        filter: Where | None = None,
        text: str | None = None,
        group_by: str | None = None,
        max_distance: float | None = None,
        score_threshold: float | None = None,
        recall: float = 1.0,
        diverse: bool = False,
        fetch_k: int = 50,
        **others: object,
    ) -> list[_Hit]:
        """Without `diverse`, the best k of any `fetch_k` best rows are simply the best k."""
        if "lambda_mult" in others:
            raise ValueError("lambda_mult applies only to a search by maximal marginal relevance.")
        if "hybrid" in others:
            raise ValueError(
                "hybrid needs a query in words, but this search was given an embedding. Pass the "
                "words as text instead."
            )
        if others:
            raise TypeError(f"A search of an NNKVectorStore has no option {min(others)!r}.")
        k, fetch_k = check_count(k, "k"), check_count(fetch_k, "fetch_k")
        found = self.store.search(
            np.array([embedding], np.float32),
            max(k, fetch_k) if diverse else k,
            text=text,
            where=filter,
            group_by=group_by,
            max_distance=max_distance,
            recall=recall,
            diverse=diverse,
        )
        documents = map(_document, found.ids[0], found.metadata[0], found.texts[0])
        is_fused = text is not None and not diverse
        scores = found.scores[0].tolist() if is_fused else [None] * len(found.ids[0])
        hits = list(map(_Hit, documents, found.distances[0].tolist(), scores))
        if score_threshold is not None:
            least = check_number(score_threshold, "score_threshold", -np.inf)
            hits = [hit for hit in hits if self._relevance(hit) >= least]
        return hits[:k]

    def _search_for(self, query: str, k: int, options: dict[str, Any]) -> list[_Hit]:
        return self._search(self._embedding.embed_query(query), k, **_with_text(query, options))

    def _relevance(self, hit: _Hit) -> float:
        if hit.fused_score is not None:
            return hit.fused_score
        return self._select_relevance_score_fn()(hit.distance)

    def _similarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        return [(hit.document, self._relevance(hit)) for hit in self._search_for(query, k, options)]

    async def _asimilarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        search = self._similarity_search_with_relevance_scores
        return await run_in_executor(None, search, query, k, **options)

    def similarity_search_with_score(
        self, query: str, k: int = 4, **options: Any
    ) -> list[tuple[Document, float]]:
        """Find the documents that are nearest to a text, and return them with their distances.

        Parameters
        ----------
        query : str
            The text to search for.
        k : int, default=4
            How many documents to return.
        options : dict
            `filter` is the `where` of `Store.search`, and `text`, `group_by`, `max_distance` and
            `recall` mean what they do there. `hybrid=True` ranks the documents by the words of the
            query as well as by distance. `score_threshold` keeps only the documents whose
            relevance, on a scale from 0 to 1, is at least that value. `diverse=True` drops the
            documents that only repeat a nearer one: of the `fetch_k` nearest, which is 50 by
            default, it returns at most `k` that have the highest NNK weights.

        Returns
        -------
        list of (Document, float)
        """
        return [(hit.document, hit.distance) for hit in self._search_for(query, k, options)]

    def similarity_search(self, query: str, k: int = 4, **options: Any) -> list[Document]:
        """Find the documents that are nearest to a text.

        Parameters
        ----------
        query : str
            The text to search for.
        k : int, default=4
            How many documents to return.
        options : dict
            The options that `similarity_search_with_score` describes.

        Returns
        -------
        list of Document
        """
        return [hit.document for hit in self._search_for(query, k, options)]

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **options: Any
    ) -> list[Document]:
        """Find the documents that are nearest to an embedding.

        Parameters
        ----------
        embedding : list of float
            The vector to search for.
        k : int, default=4
            How many documents to return.
        options : dict
            The options that `similarity_search_with_score` describes.

        Returns
        -------
        list of Document
        """
        return [hit.document for hit in self._search(embedding, k, **options)]

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **options: Any
    ) -> list[Document]:
        """Choose documents that are near a text but differ from each other.

        The choice is made by LangChain's maximal marginal relevance.

        Parameters
        ----------
        query : str
            The text to search for.
        k : int, default=4
            How many documents to return.
        fetch_k : int, default=20
            How many of the nearest documents to choose among.
        lambda_mult : float, default=0.5
            The balance between variety and nearness. 0 gives the most varied documents, and 1 gives
            the nearest.
        options : dict
            The options that `similarity_search_with_score` describes.

        Returns
        -------
        list of Document
        """
        return self.max_marginal_relevance_search_by_vector(
            self._embedding.embed_query(query),
            k,
            fetch_k,
            lambda_mult,
            **_with_text(query, options),
        )

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **options: Any,
    ) -> list[Document]:
        """Choose documents that are near an embedding but differ from each other.

        The choice is made by LangChain's maximal marginal relevance.

        Parameters
        ----------
        embedding : list of float
            The vector to search for.
        k : int, default=4
            How many documents to return.
        fetch_k : int, default=20
            How many of the nearest documents to choose among.
        lambda_mult : float, default=0.5
            The balance between variety and nearness. 0 gives the most varied documents, and 1 gives
            the nearest.
        options : dict
            The options that `similarity_search_with_score` describes.

        Returns
        -------
        list of Document
        """
        count = max(check_count(k, "k"), check_count(fetch_k, "fetch_k"))
        check_number(lambda_mult, "lambda_mult", 0, 1, ends="[]")
        near = self.similarity_search_by_vector(embedding, count, **options)
        present = self._present(document.id for document in near)
        near = [document for document in near if document.id in present]
        rows = [found.rows[0] for found in present.values()]
        return [
            near[i] for i in maximal_marginal_relevance(np.array(embedding), rows, lambda_mult, k)
        ]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        """Return one of LangChain's own scales, which take embeddings to be of unit length."""
        scales = {
            "cosine": self._cosine_relevance_score_fn,
            "euclidean": self._euclidean_relevance_score_fn,
            "inner_product": lambda distance: -distance,
        }
        if (metric := self.store.metric) not in scales:
            raise ValueError(
                f"The metric {metric!r} cannot be turned into a relevance from 0 to 1. Only "
                "'cosine', 'euclidean' and 'inner_product' can."
            )
        return lambda distance: min(1.0, max(0.0, scales[metric](distance)))
