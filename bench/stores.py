"""One face for each embedded store. All use the cosine, and return ids and metadata.

A row's metadata is its `bucket`, from 0 to 999, and a filter is a range of buckets.
"""

import os

import numpy as np

os.environ["LANCEDB_LOG"] = "error"  # It would spend time on a warning for each hybrid query.

K = 10


class Ours:
    name, efforts = "nnklearn", [1.0]

    def __init__(self, folder):
        import nnklearn

        self.store = nnklearn.Store(folder)

    def add(self, ids, rows, buckets):
        self.store.add(rows, ids=ids, metadata=[{"bucket": one} for one in buckets.tolist()])

    def finish_loading(self):
        """Closing waits for the merging."""
        self.close()

    def set_effort(self, effort):
        self.effort = effort

    def search(self, query, span):
        where = span and {"bucket": {"$gte": span[0], "$lt": span[1]}}
        return self.store.search(query[None], K, where=where, recall=self.effort).ids[0]

    def close(self):
        self.store.close()


class Chroma(Ours):
    name, efforts = "Chroma", [10, 20, 40, 80, 160, 320]

    def __init__(self, folder):
        import chromadb

        self.folder = folder
        self.client = chromadb.PersistentClient(
            folder, chromadb.Settings(anonymized_telemetry=False)
        )
        self.rows = self.client.get_or_create_collection(
            "rows", configuration={"hnsw": {"space": "cosine"}}, embedding_function=None
        )

    def add(self, ids, rows, buckets):
        metadata = [{"bucket": one} for one in buckets.tolist()]
        self.rows.add(list(map(str, ids)), rows, metadata)

    def set_effort(self, effort):
        """A graph that is already loaded keeps its setting, so the client starts again."""
        self.rows.modify(configuration={"hnsw": {"ef_search": effort}})
        self.close()
        self.__init__(self.folder)

    def search(self, query, span):
        where = span and {"bucket": {"$lt": span[1]}}
        if span and span[0]:
            where = {"$and": [where, {"bucket": {"$gte": span[0]}}]}
        found = self.rows.query([query], n_results=K, where=where, include=["metadatas"])
        return list(map(int, found["ids"][0]))

    def close(self):
        self.client.close()


class Lance(Ours):
    """With an inverted file of 8-bit codes, a B-tree of the buckets, and filtering first."""

    name, efforts = "LanceDB", [8, 16, 32, 64, 128, 256, None]

    def __init__(self, folder):
        import lancedb

        self.db = lancedb.connect(folder)
        self.table = self.db.open_table("rows") if self.db.list_tables().tables else None

    def add(self, ids, rows, buckets):
        import pyarrow as pa

        vectors = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
        data = pa.table({"id": np.asarray(ids), "vector": vectors, "bucket": buckets})
        if self.table is None:
            self.table = self.db.create_table("rows", data)
        else:
            self.table.add(data)

    def finish_loading(self):
        from lancedb.index import BTree, IvfSq

        self.table.optimize()
        cells = int(self.table.count_rows() ** 0.5)
        self.table.create_index("vector", config=IvfSq("cosine", cells))
        self.table.create_index("bucket", config=BTree())

    def search(self, query, span):
        asked = self.table.search(query).distance_type("cosine").limit(K)
        asked = asked.nprobes(self.effort) if self.effort else asked.bypass_vector_index()
        if span:
            asked = asked.where(f"bucket >= {span[0]} AND bucket < {span[1]}", prefilter=True)
        return asked.select(["id", "bucket", "_distance"]).to_arrow()["id"].to_pylist()

    def close(self):
        pass


class SqliteVec(Ours):
    """With the same log and syncing as ours. Its search is exact.

    The rows have unit length, so its Euclidean distance, which is its quickest, has the same order.
    """

    name, efforts = "sqlite-vec", [None]

    def __init__(self, folder):
        import apsw  # Not every Python's own sqlite3 can load an extension.
        import sqlite_vec

        self.db = apsw.Connection(f"{folder}/rows.sqlite")
        self.db.enable_load_extension(True)
        self.db.load_extension(sqlite_vec.loadable_path())
        for pragma in "journal_mode = WAL", "synchronous = FULL", f"mmap_size = {2**30}":
            self.db.execute(f"PRAGMA {pragma}").fetchall()
        self.db.execute(
            "CREATE VIRTUAL TABLE IF NOT EXISTS rows USING vec0(vector float[384], bucket integer)"
        )

    def add(self, ids, rows, buckets):
        lines = zip(ids, map(np.ndarray.tobytes, rows), buckets.tolist(), strict=True)
        with self.db:
            self.db.executemany("INSERT INTO rows (rowid, vector, bucket) VALUES (?, ?, ?)", lines)

    def search(self, query, span):
        text = f"SELECT rowid, bucket FROM rows WHERE vector MATCH ? AND k = {K}"
        text += " AND bucket >= ? AND bucket < ?" if span else ""
        return [line[0] for line in self.db.execute(text, [query.tobytes(), *(span or ())])]

    def close(self):
        self.db.close()
