"""The CUDA back end beside torch, with the data on the device. Needs a GPU and torch for CUDA."""

import inputs
import numpy as np
import torch
from harness import row, seconds, table, timed

import nnklearn


def torch_search(X, squares, Q, k):
    found = [
        torch.addmm(squares, some, X.T, alpha=-2).topk(k, largest=False).indices
        for some in Q.split(2000)
    ]
    return torch.cat(found).cpu().numpy()


def main():
    folder = inputs.arguments(__doc__).parse_args().data
    nnklearn.show_config()
    table(torch.cuda.get_device_name(), "work", "nnklearn", "torch.mm + topk", "ratio", "check")

    X, y, Q, _ = inputs.fashion(folder)
    model = nnklearn.NNKClassifier(device="cuda").fit(torch.tensor(X).cuda(), y)
    queries = torch.tensor(Q).cuda()
    took, found = timed(lambda: model.predict(queries), budget=5, most=20)
    same = np.mean(found == nnklearn.NNKClassifier().fit(X, y).predict(Q))
    row("Fashion-MNIST, NNK predict", seconds(took), "", "", f"{same:.2%} as on the CPU")

    torch.manual_seed(0)
    X, Q = torch.randn(1_000_000, 768, device="cuda"), torch.randn(10_000, 768, device="cuda")
    index, squares = nnklearn.Index(X, device="cuda"), (X * X).sum(dim=1)
    ours, found = timed(lambda: index.search(Q, 50), budget=5)
    theirs, expected = timed(lambda: torch_search(X, squares, Q, 50), budget=5)
    exact = np.array_equal(
        nnklearn.Index(X.cpu().numpy()).search(Q[:100].cpu(), 50).distances, found.distances[:100]
    )
    check = f"the CPU's bits: {exact}; torch agrees on {np.mean(found.indices == expected):.2%}"
    row(
        "1,000,000 × 768, 10,000 queries, k = 50",
        seconds(ours),
        seconds(theirs),
        f"{theirs / ours:.1f}×",
        check,
    )


if __name__ == "__main__":
    main()
