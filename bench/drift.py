"""The drift test and the outlier detector, beside what a user would pick instead.

A part named `held_out` uses data and shifts that played no part in designing the method.
"""

import ctypes
import warnings

import inputs
import numpy as np
import pandas as pd
import shifts
import weeks
from frames import orders
from harness import peak_memory, run_parts, seconds, timed
from inputs import few, sized
from results import headline, note, row, table
from scipy import stats
from shifts import Draw, ks_pvalue, load, medians_and_wins, mmd_pvalue, standardised, take
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import LocalOutlierFactor

import nnklearn

warnings.filterwarnings("ignore", "ks_2samp: Exact")
SIDE, RUNS, LEVEL_RUNS = sized(300), 50, 200


def rejections(pairs):
    """The share of the pairs that our test, the MMD and the columns' tests reject at 5%."""
    pvalues = [
        (
            nnklearn.two_sample_test(a, b, n_permutations=199, random_state=seed).pvalue,
            mmd_pvalue(a, b, np.random.default_rng(seed)),
            ks_pvalue(a, b),
        )
        for seed, (a, b) in enumerate(pairs)
    ]
    return np.mean(np.array(pvalues) <= 0.05, axis=0)


def power(folder, title, cases):
    def pairs(name, method, arguments):
        for seed in few(range(RUNS)):
            draw = Draw(*load(name, folder), SIDE, np.random.default_rng([1, seed]), folder)
            yield getattr(draw, method)(*arguments), draw.reference

    title = f"{title}: power at the 5% level, {SIDE} rows a side, {RUNS} runs"
    table(title, "data", "shift", "nnklearn", "MMD", "KS", "over the better")
    found = []
    for name, what, method, *arguments in few(cases):
        shares = rejections(pairs(name, method, arguments))
        found.append([*shares, shares[0] - shares[1:].max()])
        row(name, what, *(f"{share:.2f}" for share in shares), f"{found[-1][-1]:+.2f}")
    *means, lead = np.mean(found, axis=0)
    row("mean", "", *(f"{mean:.2f}" for mean in means), f"{lead:+.2f}")
    return np.array(found)[:, :3]


def drift(folder):
    power(folder, "Shifts used in the design", shifts.DESIGN_SHIFTS)


def drift_held_out(folder):
    found = power(folder, "Held-out shifts", shifts.HELD_OUT_SHIFTS)
    work = "`two_sample_test`: the share of drifts caught, median of 12 unseen kinds"
    headline(7, work, "MMD; a test for each column", *medians_and_wins(found))


def false_alarms(folder):
    rng, order = np.random.default_rng(0), np.arange(1000)
    cases = {
        "independent, 150 and 150": lambda: (order[:150], order[150:300]),
        "independent, 20 and 400": lambda: (order[:20], order[20:420]),
        "both drawn from 30 rows": lambda: rng.integers(30, size=(2, 150)),
        "every row three times": lambda: (order[:80].repeat(3), order[80:160].repeat(3)),
        "half of the rows shared": lambda: (order[:150], order[75:225]),
        "a sample of the reference": lambda: (order[:75], order[:300]),
    }
    table(f"False alarms at the 5% level, {LEVEL_RUNS} runs", "sets", "nnklearn", "MMD", "KS")
    data = [load(name, folder)[0] for name in ("digits", "credit_data")]
    for what, split in cases.items():
        orders = ((X, rng.permutation(len(X))) for X in few(data * (LEVEL_RUNS // 2)))
        pairs = ([take(X, rows[side]) for side in split()] for X, rows in orders)
        row(what, *(f"{share:.1%}" for share in rejections(pairs)))


def drift_speed(folder):
    words = inputs.wordnet_by_topic(folder)[0]
    rng = np.random.default_rng(0)
    table("999 permutations", "data", "rows a side", "test", "time", "memory, MB", "p")

    def embeddings(count):
        """Past WordNet's own rows, the same again with some columns negated."""
        signs = rng.choice(np.float32([-1, 1]), (1 + count // len(words), words.shape[1]))
        copies, rows = np.divmod(rng.permutation(max(count, len(words)))[:count], len(words))
        X = words[rows]
        for start in range(0, count, 10_000):
            X[start : start + 10_000] *= signs[copies[start : start + 10_000]]
        return X[: count // 2], X[count // 2 :]

    def measure(data, pair, name="nnklearn"):
        def test():
            if name == "MMD":
                return mmd_pvalue(*pair, rng, 999)
            return nnklearn.two_sample_test(*pair, random_state=0).pvalue

        ctypes.CDLL(None).malloc_trim(0)  # Memory that an earlier run freed would go uncounted.
        used, (took, pvalue) = peak_memory(lambda: timed(test, most=1))
        row(data, f"{len(pair[0]):,}", name, seconds(took), f"{used:.0f}", f"{pvalue:.2f}")

    measure("WordNet's 384 columns", embeddings(sized(20_000)), "MMD")
    for count in few(map(sized, (10_000, 100_000, 1_000_000))):
        measure("WordNet's 384 columns", embeddings(2 * count))
    for count in few(map(sized, (100_000, 1_000_000))):
        measure("20 mixed columns, 9 as text", [orders(count, seed)[0] for seed in (0, 1)])


def shares_of(lines):
    """A cell for each list of alarms."""
    return [f"{sum(alarms)} of {len(alarms)}" for alarms in lines]


def summed(title, columns, found):
    """A table of alarms, from a list of them for each data set and column."""
    table(title, "data", *columns)
    for name, lines in found.items():
        row(name, *shares_of(lines))
    totals = [np.concatenate(lines) for lines in zip(*found.values(), strict=True)]
    row("all", *(f"{np.mean(alarms):.1%}" if len(alarms) else "" for alarms in totals))


def alarms_by_period(batch, reference, periods):
    """The columns that our test names at 5%."""
    found = nnklearn.two_sample_test(batch, reference, periods=periods, random_state=0)
    return set(found.columns[found.column_pvalues <= 0.05])


def usual_and_broken(title, names):
    """Ours tests up to 40 batches of each table. About ten of them are broken, and compared."""
    usual, ours, theirs, unbroken = {}, {}, {}, []
    for name in few(names):
        batches, rng = few(weeks.batches(name, 40)), np.random.default_rng(0)
        alarms = [bool(alarms_by_period(*case)) for case in batches]
        step = max(1, len(batches) // 10)
        flags = [weeks.by_evidently(*case[:2]) for case in batches[::step]]
        plain = [
            nnklearn.two_sample_test(*case[:2], n_permutations=39, random_state=0).pvalue <= 0.05
            for case in few(batches[:: 4 * step], 0)
        ]
        drifted = np.array([np.mean(list(columns.values())) for columns in flags])
        usual[name] = alarms, alarms[::step], drifted > 0, drifted >= 0.5, plain
        ours[name], theirs[name] = [[] for _ in weeks.BREAKS], [[] for _ in weeks.BREAKS]
        for (batch, reference, periods), before in zip(batches[::step], flags, strict=True):
            for at, kind in enumerate(weeks.BREAKS):
                column, spoiled = weeks.broken(batch, kind, rng)
                if column is not None:
                    ours[name][at].append(column in alarms_by_period(spoiled, reference, periods))
                    # Evidently judges each column alone, so it need not see the others again.
                    after = weeks.by_evidently(spoiled[[column]], reference[[column]])
                    theirs[name][at].append(after.get(column, False))
                    unbroken.append(before.get(column, False))
    columns = (
        "nnklearn, all batches",
        "nnklearn",
        "Evidently, any column",
        "Evidently, half of them",
    )
    summed(f"{title}: alarms on untouched batches", [*columns, "nnklearn without periods"], usual)
    summed(f"{title}: the broken column is named by nnklearn", weeks.BREAKS, ours)
    summed(f"{title}: the broken column is named by Evidently", weeks.BREAKS, theirs)
    note(
        f"Evidently {weeks.evidently_version()} named {np.mean(unbroken):.0%} of those columns "
        "before they were broken."
    )


def periods(_):
    usual_and_broken("Tables used in the design", weeks.DESIGN_TABLES)


def periods_seen(_):
    usual_and_broken("Tables seen once before", weeks.SEEN_TABLES)


def periods_held_out(_):
    usual_and_broken("Held-out tables", weeks.HELD_OUT_TABLES)


def outlier_scores(X, scaled, known, asked):
    """Each detector's scores, high for outliers, of the asked rows or else of the known ones.

    Ours gets the table as it is, and the others get it scaled.
    """
    rows, queries = scaled[known], None if asked is None else scaled[asked]
    factor = LocalOutlierFactor(novelty=True).fit(rows)
    ours = nnklearn.NNKOutlierDetector().fit(take(X, known))
    return [
        -ours.score_samples(None if asked is None else take(X, asked)),
        -(factor.negative_outlier_factor_ if asked is None else factor.score_samples(queries)),
        -IsolationForest(random_state=0)
        .fit(rows)
        .score_samples(rows if asked is None else queries),
    ]


def embedding_scores(X, _, known, asked):
    """Likewise for our default, our Gaussian kernel, and a local outlier factor of the cosine."""
    queries = None if asked is None else X[asked]
    factor = LocalOutlierFactor(novelty=True, metric="cosine").fit(X[known])
    ours = (nnklearn.NNKOutlierDetector(kernel=kernel) for kernel in ("auto", "gaussian"))
    return [
        *(-detector.fit(X[known]).score_samples(queries) for detector in ours),
        -(factor.negative_outlier_factor_ if asked is None else factor.score_samples(queries)),
    ]


def novelties(title, sets, scores=outlier_scores, peers=("LocalOutlierFactor", "IsolationForest")):
    """The outliers are the smaller of two classes, or in turn each of up to four classes."""
    columns = "nnklearn", *peers
    table(f"{title}: AUROC on new rows / on fitted rows with 5% outliers", "data", *columns)
    rng, means = np.random.default_rng(0), []
    for name, (X, y) in sets:
        scaled, found = standardised(X) if isinstance(X, pd.DataFrame) else X, []
        classes, codes, sizes = np.unique(y, return_inverse=True, return_counts=True)
        codes = codes % 20 if len(classes) > 100 else codes  # Tiny classes go in twentieths.
        large = np.flatnonzero(np.bincount(codes) >= 40)
        for label in [sizes.argmin()] * 2 if len(classes) == 2 else rng.permutation(large)[:4]:
            usual, odd = (
                rng.permutation(np.flatnonzero(m)) for m in (codes != label, codes == label)
            )
            known, new = np.split(usual[:2000], [len(usual[:2000]) * 3 // 4])
            asked, mixed = np.r_[new, odd[:200]], np.r_[known, odd[: len(known) // 19]]
            found.append(
                [
                    [roc_auc_score(codes[scored] == label, one) for one in scores(X, scaled, *pair)]
                    for scored, pair in ((asked, (known, asked)), (mixed, (mixed, None)))
                ]
            )
        means.append(np.mean(found, axis=0).T)
        row(name, *("{:.3f} / {:.3f}".format(*pair) for pair in means[-1]))
    row("mean", *("{:.3f} / {:.3f}".format(*pair) for pair in np.mean(means, axis=0)))
    ranks = stats.rankdata(-np.array(means), axis=1).mean(axis=0)
    row("mean rank", *("{:.2f} / {:.2f}".format(*pair) for pair in ranks))


def loaded(names, folder):
    return ((name, load(name, folder)) for name in few(names))


def outliers(folder):
    tables = "breast_cancer", "wine", "credit_data", "hpc_data", "mlc_churn"
    names = "Fashion-MNIST", "CIFAR-10 DINOv2", "WordNet", *tables
    novelties("Sets used in the design", loaded(names, folder))


def outliers_held_out(folder):
    images = "MNIST", "digits", "CIFAR-10 ResNet-50", "Omniglot DINOv2"
    tables = "cells", "leaf_id_flavia", "attrition", "email", "penguins"
    tables += "lending_club", "wa_churn", "stackoverflow", "ad_data", "spam7", "HMDA", "Default"
    novelties("Held-out sets", loaded((*images, *tables), folder))


def lengths_held_out(folder):
    """Each row of two sets of embeddings is multiplied by a lognormal factor of its own."""
    rng = np.random.default_rng(0)
    sets = (
        (f"{name}, ±{spread:.0%}", (X * rng.lognormal(0, spread, (len(X), 1)).astype(X.dtype), y))
        for name, (X, y) in loaded(["Omniglot DINOv2", "CIFAR-10 ResNet-50"], folder)
        for spread in few([0.1, 0.3])
    )
    peers = 'with kernel="gaussian"', "LocalOutlierFactor, cosine"
    novelties("Held-out embeddings of varying length", sets, embedding_scores, peers)


if __name__ == "__main__":
    run_parts(
        __doc__,
        drift,
        drift_held_out,
        false_alarms,
        drift_speed,
        periods,
        periods_seen,
        periods_held_out,
        outliers,
        outliers_held_out,
        lengths_held_out,
    )
