"""Make the files `million`, `like` and `short`, each as `.txt` and `.npy`, in the data folder.

The texts come from the Debian packages that bench/README.md lists. Install them, or unpack them
into one folder with `dpkg -x` and pass its usr/share as `--share`. Embedding takes hours on a CPU.
"""

import gzip
import re
from pathlib import Path

import inputs
import numpy as np
from diverse import embed

# Each pattern of files comes with the mark that precedes the English on a line, if there is one.
SOURCES = {
    "dictd/*.dict.dz": None,
    "doc/linux-doc*/html/_sources/**/*.txt": None,
    "games/fortunes/*.u8": None,
    "info/python*.gz": None,
    "perl/**/*.pod": None,
    "trans/de-en": "::",
    "wordnet/data.*": "|",
}
BOUNDARY = re.compile(r"\n\s*\n|[.!?;:|]\s")
MARKUP = re.compile(r"\[.*?\]|\\.*?\\|[{}\"*`]")
N_QUERIES, MOST_WORDS, BATCH = 5000, 40, 50_000


def phrases(share):
    """Yield each run of words between two stops, unless it is mostly code or numbers."""
    for pattern, mark in SOURCES.items():
        if not (paths := sorted(share.glob(pattern))):
            raise SystemExit(f"{share} has no file {pattern}.")
        for path in paths:
            opener = gzip.open if path.suffix in (".dz", ".gz") else open
            with opener(path, "rt", encoding="utf-8", errors="ignore") as file:
                text = "\n".join(line.partition(mark)[2] for line in file) if mark else file.read()
            for piece in BOUNDARY.split(MARKUP.sub(" ", text)):
                words = piece.lower().split()[:MOST_WORDS]
                if 3 * sum(word.strip("(),").isalpha() for word in words) > 2 * len(words):
                    yield " ".join(words)


def main():
    parser = inputs.arguments(__doc__)
    parser.add_argument("--share", type=Path, default=Path("/usr/share"))
    parser.add_argument("--count", type=int, default=1_000_000, help="the rows of `million`")
    options = parser.parse_args()
    texts = sorted(set(phrases(options.share)))
    np.random.default_rng(0).shuffle(texts)
    long = [text for text in texts if text.count(" ") >= 2]
    short = [text for text in texts if text.count(" ") < 2]
    print(f"There are {len(long):,} sentences and {len(short):,} short terms.", flush=True)
    n_queries = min(N_QUERIES, options.count)
    if len(long) < options.count + n_queries:
        raise SystemExit(f"That is too few for --count {options.count}.")
    files = {
        "short": short[:n_queries],
        "like": long[:n_queries],
        "million": long[-options.count :],
    }
    options.data.mkdir(parents=True, exist_ok=True)
    for name, chosen in files.items():
        batches = (chosen[start : start + BATCH] for start in range(0, len(chosen), BATCH))
        vectors = np.vstack([embed(batch).astype(np.float16) for batch in batches])
        np.save(options.data / f"{name}.npy", vectors)
        (options.data / f"{name}.txt").write_text("\n".join(chosen), "utf-8")


if __name__ == "__main__":
    main()
