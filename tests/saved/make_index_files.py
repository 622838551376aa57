"""How the index files were made. They must never be made again."""

from pathlib import Path

import numpy as np
from scipy import sparse

from nnklearn import Index

here = Path(__file__).parent
rows = np.array([[0, 1], [9, 9], [1, 1], [7, 7]], np.float16)
dense = Index(rows, ids=["north", "gone", "é\n", "east"], metric="cosine")
dense.remove("gone")
dense.add([[2.5, 0]], ids=["east"], replace=True)
dense.save(here / "version_1_dense.index")

rows = sparse.csr_array([[0, 1.5, 0, 0, -1], [3, 0, 0, 0, 0]])
Index(rows, ids=[-7, 2**40], metric="minkowski", p=np.inf).save(here / "version_1_sparse.index")

mixed = Index(np.float32([[1, 0], [5, 5], [2, 2]]), ids=list("abc"))
mixed.add([[0.1, 0.2]], ids=["d"])
mixed.add(np.float32([[3, 3]]), ids=["e"])
mixed.remove("b")
mixed.save(here / "version_2_mixed.index")
