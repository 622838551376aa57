from nnklearn._index import Index
from nnklearn._pipeline import nnk_neighbors
from nnklearn._own_kernel import solve_nnk
