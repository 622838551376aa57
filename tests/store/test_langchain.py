import pytest

pytest.importorskip("langchain_tests")

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_tests.integration_tests.vectorstores import VectorStoreIntegrationTests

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
