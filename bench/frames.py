"""The reader of frames, and `audit.report` on a large table."""

import io

import numpy as np
import pandas as pd
import polars as pl
from harness import peak_memory, run_parts, seconds, timed
from inputs import sized
from results import row, table

import nnklearn
from nnklearn._data.frames import Schema, read


def orders(count, seed=0):
    """Twenty columns as a CSV file gives them, and a label that depends on five."""
    rng = np.random.default_rng(seed)
    amount = rng.lognormal(6, 1, count).round(2)
    when = np.datetime64("2020-01-01") + rng.integers(10**8, size=count).astype("m8[s]")
    days = pd.date_range("2015-01-01", periods=3000).strftime("%d/%m/%Y").to_numpy()
    miles = rng.integers(200_000, size=count).astype(str).astype(object)
    X = pd.DataFrame(
        {
            "order_id": np.arange(count),
            **{f"x{i}": rng.normal(size=count).round(4) for i in range(6)},
            "income": np.where(
                rng.random(count) < 0.1, np.nan, rng.lognormal(10, 1, count).round()
            ),
            "age": rng.integers(18, 90, count),
            "items": rng.poisson(2, count),
            "member": rng.random(count) < 0.3,
            **{
                f"kind{n}": np.char.add("k", rng.integers(n, size=count).astype(str))
                for n in (3, 10, 50, 2000)
            },
            "amount": [f"${one:,.2f}" for one in amount],
            "rate": np.char.add(rng.integers(100, size=count).astype(str), "%"),
            "miles": np.where(rng.random(count) < 0.02, "unknown", miles),
            "joined": rng.choice(days, count),
            "placed": np.char.add(when.astype(str), "Z"),
        }
    )
    signal = X.x0 + X.x1 * X.x2 + np.log(amount) - 6 + (X.kind3 == "k0")
    return X, (signal + rng.normal(0, 0.3, count) > 0.3).to_numpy()


def reading(folder):
    text = pl.from_pandas(orders(sized(1_000_000))[0]).write_csv().encode()
    readers = {
        "pandas": lambda: pd.read_csv(io.BytesIO(text), low_memory=False),
        "polars": lambda: pl.read_csv(text, infer_schema_length=10_000),
        "Arrow": lambda: pl.read_csv(text, infer_schema_length=10_000).to_arrow(),
    }
    title = "A million rows of 20 columns, of which 9 are held as text"
    table(title, "frame", "choosing how to read, and reading", "reading again", "one row")
    for name, reader in readers.items():
        X = reader()

        def first(X=X):
            schema = Schema.fitted(frame := read(X))
            return schema, schema.codes(frame)

        took, (schema, _) = timed(first, most=1)
        again = timed(lambda X=X, schema=schema: schema.codes(read(X), warn=True), most=1)[0]
        rows = [X[at : at + 1] for at in range(1, 400)]
        each = [timed(lambda r=r, s=schema: s.codes(read(r), warn=True), most=1)[0] for r in rows]
        row(name, seconds(took), seconds(again), seconds(np.median(each)))


def report(folder):
    (X, y), (test, _) = orders(sized(100_000)), orders(sized(20_000), 1)
    table("audit.report on 100,000 rows of those columns", "given", "time", "memory, MB")
    for name, options in {
        "labels": {"y": y},
        "and 20,000 test rows": {"y": y, "test": test},
    }.items():
        used, (took, _) = peak_memory(
            lambda o=options: timed(lambda: nnklearn.audit.report(X, **o), most=1)
        )
        row(name, seconds(took), f"{used:.0f}")


if __name__ == "__main__":
    run_parts(__doc__, reading, report)
