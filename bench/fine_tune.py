"""Transductive fine-tuning of a whole network (Dhillon et al., 2020), beside training its head."""

import copy
import time

import inputs
import networks
import numpy as np
import torch
from harness import describe_machine, seconds
from results import row, table
from torch.nn.functional import cross_entropy, normalize

from nnklearn import fewshot


def fine_tune(pretrained, support, codes, queries):
    model = copy.deepcopy(pretrained)

    def embed(batch):
        return normalize(model(batch).pooler_output.flatten(1))

    with torch.no_grad():
        first = embed(support), embed(queries)
    head = torch.nn.Linear(first[0].shape[1], 5)
    head.weight.data = normalize(torch.eye(5)[codes].T @ first[0])
    head.bias.data.zero_()
    adam = torch.optim.Adam([*model.parameters(), *head.parameters()], 5e-5)
    for step in range(50):
        logits = head(embed(queries if step % 2 else support))
        entropy = torch.distributions.Categorical(logits=logits).entropy().mean()
        adam.zero_grad()
        (entropy if step % 2 else cross_entropy(logits, codes)).backward()
        adam.step()
    with torch.no_grad():
        return head(embed(queries)).argmax(dim=1).numpy(), first


def main():
    parser = inputs.arguments(__doc__)
    parser.add_argument("--episodes", type=int, default=3)
    options = parser.parse_args()
    file, model = np.load(options.data / "cifar10_images.npz"), networks.load("resnet50")
    images, y = file["images"], file["y"]
    episodes = fewshot.sample_episodes(y, n_episodes=options.episodes, shots=5, random_state=0)
    print(describe_machine())
    table(
        "CIFAR-10, ResNet-50, 5 shots: accuracy, %",
        "episode",
        "whole network",
        "head alone",
        "Algorithm 1",
        "whole network's time",
    )
    for i, (known, asked) in enumerate(zip(episodes.support, episodes.queries, strict=True)):
        classes, codes = np.unique(y[known], return_inverse=True)
        start = time.perf_counter()
        batches = [networks.pixels(images[rows], "resnet50") for rows in (known, asked)]
        found, (support, queries) = fine_tune(model, batches[0], torch.as_tensor(codes), batches[1])
        took = time.perf_counter() - start
        others = (
            fewshot.classify(support, y[known], queries, method=m).labels
            for m in ("finetune", "nnk")
        )
        row(
            i + 1,
            *(f"{100 * np.mean(labels == y[asked]):.1f}" for labels in (classes[found], *others)),
            seconds(took),
        )


if __name__ == "__main__":
    main()
