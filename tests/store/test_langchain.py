from datetime import date

import pytest

pytest.importorskip("langchain_tests")

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_tests.integration_tests.vectorstores import VectorStoreIntegrationTests

from nnklearn import Store
from nnklearn.langchain import NNKVectorStore


class TestLangChainsStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, tmp_path):
        vectors = NNKVectorStore(self.get_embeddings(), tmp_path)
        with vectors.store:
            yield vectors


class Numbers(Embeddings):
    def embed_query(self, text):
        return [float(word) for word in text.split()]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


TEXTS = ["2 1", "2.1 1", "1 3", "-1 -1"]


def texts_of(documents):
    return [document.page_content for document in documents]


def test_filters_scores_and_variety():
    assert NNKVectorStore(Numbers()).similarity_search("1 1", filter={"n": 1}) == []
    vectors = NNKVectorStore.from_texts(TEXTS, Numbers(), [{"n": n} for n in range(4)])
    assert texts_of(vectors.similarity_search("1 1", 2)) == TEXTS[:2]
    assert texts_of(vectors.similarity_search("1 1", 2, diverse=True)) == ["2 1", "1 3"]
    assert texts_of(vectors.max_marginal_relevance_search("1 1", 2, 3)) == ["2 1", "1 3"]
    retriever = vectors.as_retriever(search_kwargs={"filter": {"n": {"$gte": 2}}})
    assert texts_of(retriever.invoke("1 1")) == TEXTS[2:]
    scores = [score for _, score in vectors.similarity_search_with_relevance_scores("1 1")]
    assert (scores[0], scores[-1]) == (pytest.approx(0.9**0.5), 0)
    with pytest.raises(TypeError, match="where"):
        vectors.similarity_search("1 1", where={"n": 1})
    vectors.delete(filter={"n": {"$lt": 3}})
    assert texts_of(vectors.similarity_search("1 1")) == TEXTS[3:]


def test_a_temporary_folder_lasts_as_long_as_its_store(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    store = NNKVectorStore.from_texts(TEXTS, Numbers()).store
    store.add([[1, 1]], ids=["another"])
    assert len(store) == 5
    del store
    assert not list(tmp_path.iterdir())


def test_documents_outlast_a_restart_with_their_nested_metadata(tmp_path):
    document = Document("1 2", id="a", metadata={"tags": ["x"], "page": {"n": 1}, "source": None})
    NNKVectorStore.from_documents([document], Numbers(), path=tmp_path).store.close()
    assert NNKVectorStore(Numbers(), tmp_path).get_by_ids(["b", "a"]) == [document]


def test_filters_reach_lists_and_nested_values():
    metadata = [
        {"groups": ["hr"], "page": {"n": 1, "days": [date(2020, 1, 1)]}, "page.n": 5},
        {"groups": [{"name": "hr"}, ["all"]], "page": {"n": 2**70}},
        {"groups": [], "page": {}},
        {},
    ]
    vectors = NNKVectorStore.from_texts(TEXTS, Numbers(), metadata, ids=list("abcd"))
    assert [document.metadata for document in vectors.get_by_ids(list("abcd"))] == metadata
    for where, names in [
        ({"groups": {"$nin": ["hr"]}}, "bcd"),
        ({"groups": {"$ne": "all"}}, "acd"),
        ({"groups.name": "hr"}, "b"),
        ({"page.n": 1, "page.days": {"$lt": date(2021, 1, 1)}}, "a"),
        ({"page.n": 5}, "a"),
    ]:
        assert sorted(doc.id for doc in vectors.similarity_search("1 1", filter=where)) == [*names]


async def test_a_hybrid_search_ranks_by_the_words_too():
    vectors = NNKVectorStore.from_texts(TEXTS, Numbers())
    assert texts_of(vectors.similarity_search("3 1.9", 1)) == ["2 1"]
    retriever = vectors.as_retriever(search_kwargs={"hybrid": True, "k": 1})
    assert texts_of(retriever.invoke("3 1.9")) == ["1 3"]
    assert texts_of(vectors.similarity_search_by_vector([3, 2], 1, text="3")) == ["1 3"]
    expected = vectors.store.search([[3, 1.9]], 4, text="3 1.9").scores[0]
    found = await vectors.asimilarity_search_with_relevance_scores("3 1.9", hybrid=True)
    assert [score for _, score in found] == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["similarity", "mmr", "similarity_score_threshold"])
def test_a_retrievers_options_are_obeyed_or_refused_by_name(kind):
    vectors = NNKVectorStore.from_texts(TEXTS, Numbers())

    def retrieve(**options):
        options = {"score_threshold": 0.99, "fetch_k": 9} | options
        return vectors.as_retriever(search_type=kind, search_kwargs=options).invoke("2 1")

    assert texts_of(retrieve()) == TEXTS[:2]
    with pytest.raises(TypeError, match="fitler"):
        retrieve(fitler={"n": 1})
    with pytest.raises(ValueError, match="lambda_mult"):
        retrieve(lambda_mult=7 if kind == "mmr" else 0.5)
    with pytest.raises(TypeError, match="metadata"):
        vectors.add_texts(["1 1"], metadata=[{"n": 1}])


def test_integer_ids_and_the_rows_of_a_plain_store(tmp_path):
    with Store(tmp_path) as store:
        store.add([[1, 0], [0, 1], [-1, 0]], ids=[1, 2, 3], texts=["1 0", "0 1", None])
    own = NNKVectorStore.from_texts(["1 0", "0 1"], Numbers(), ids=[1, 2], batch_size=1)
    for vectors in own, NNKVectorStore(Numbers(), tmp_path):
        assert vectors.similarity_search("1 0", 1) == [Document("1 0", id="1")]
        assert texts_of(vectors.get_by_ids([1, "2", "x"])) == ["1 0", "0 1"]
        assert texts_of(vectors.get_by_ids(vectors.add_texts(["5 5"]))) == ["5 5"]
        vectors.delete(["1", 2, "x"])
        assert vectors.get_by_ids([1, 2]) == []
    with pytest.raises(ValueError, match="The row 3 has no text"):
        vectors.similarity_search("1 0")
