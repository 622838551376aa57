"""What an Auto estimator holds once fitted, and how it answers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nnklearn._data.folds import row_keys
from nnklearn._data.rows import Table
from nnklearn._learn.classes import Softmax, probabilities_of
from nnklearn._learn.fitting import Fitting
from nnklearn._learn.maps import Space, mapped, shares_of
from nnklearn._learn.pool import Pool
from nnklearn._learn.ramps import Ramps
from nnklearn._learn.values import Blend, Spread, ridges_used
from nnklearn._learn.views import Evidence, Neighborhoods, View, averaged, stacked
from nnklearn._learn.workers import Workers
from nnklearn._util.pieces import pieces
from nnklearn._util.types import Array, Floats, Ints, Mask

_ROLES = 2
_USUAL_REACH = 0.99  # The quantile of the held rows' reach past which a query counts as novel.


class Answers(NamedTuple):
    """For a piece of the queries."""

    roles: list[Evidence]
    near: list[list[Neighborhoods]]  # For each role and each of its views.


@dataclass(frozen=True)
class Role:
    """One kind of metric, as views whose evidence is averaged."""

    space: int
    views: list[View]
    usual_reach: float


@dataclass(frozen=True)
class Model:
    spaces: list[Space]
    roles: list[Role]
    pool: Pool
    combiner: Softmax | Blend
    spread: Spread | None
    in_trend: Mask  # Whether the trend can tell each class from the others.
    held: Ints  # The rows behind the conformal scores,
    scores: Floats  # which have a column for each output.
    group_size: float = 1.0  # Among those rows.

    @classmethod
    def fitted(cls, fitting: Fitting, n_jobs: int | None) -> tuple["Model", Floats]:
        """With the importance of each column of codes."""
        pool, folds = fitting.training.pool, fitting.folds
        chosen = sorted(fitting.contenders(_ROLES), key=lambda one: not isinstance(one[0], Ramps))
        spaces, trials = [space for space, _ in chosen], [tried for _, tried in chosen]
        later = range(len(trials[0]), len(folds))
        rest = fitting.trials([(one, fold) for one in spaces for fold in later], _ROLES)
        roles, evidence, importances = [], [], []
        for number, (space, tried) in enumerate(zip(spaces, trials, strict=True)):
            tried += rest[number * len(later) :][: len(later)]
            found = [stacked(list(one)) for one in zip(*(t.evidence for t in tried), strict=True)]
            # Metrics found by descent differ by chance, so the folds' own are averaged.
            finals = [(one.proposal, one.rows) for one in tried]
            if not isinstance(space, Ramps):
                proposal = fitting.propose(space, None, _ROLES, fitting.workers)
                finals = [(proposal, fitting.points(space, proposal, fitting.workers))]
            importances.append(np.mean([one.importances for one, _ in finals], axis=0))
            for role in range(len(finals[0][1])):
                options = pool, fitting.device, n_jobs
                views = [View.built(one.maps[role], rows[role], *options) for one, rows in finals]
                reach = np.quantile(found[role]["reach"], _USUAL_REACH) if found else 0
                counts = reach > 0 and (fitting.learns or not pool.classifies)
                roles.append(Role(number, views, float(reach) if counts else np.inf))
            evidence += found

        held = np.concatenate([np.zeros(0, np.int64), *(fold.held for fold in folds)])
        n_outputs = pool.targets.shape[1]
        combiner = Softmax.untuned(n_outputs) if pool.classifies else Blend.untuned()
        if fitting.learns:
            combiner = fitting.calibrated(evidence, held)[0]
        in_trend = pool.class_masses > 0 if pool.classifies else np.zeros(0, bool)
        model = cls(spaces, roles, pool, combiner, None, in_trend, held, np.zeros((0, n_outputs)))
        if folds and (groups := fitting.training.groups) is not None:
            model = replace(model, group_size=len(held) / len(np.unique(groups[held])))
        if folds:
            model = model.with_scores(evidence, fitting.training.weights(held))
        return model, shares_of(importances[0])

    def with_scores(self, evidence: list[Evidence], weights: Floats) -> "Model":
        """From the held rows' evidence, which is cut down to the ridges in use."""
        for found, blend in zip(evidence, self.combiner.blends, strict=True):
            found |= {name: found[name][:, ridges_used(blend)] for name in ("votes", "shifts")}
        targets, lines = self.pool.targets[self.held], np.arange(len(self.held))
        if self.pool.classifies:
            own = zip(self.probabilities(evidence), targets.T, strict=True)
            return replace(self, scores=np.column_stack([-p[lines, y] for p, y in own]))
        assert isinstance(self.combiner, Blend)
        predictions = np.add(*self.combiner.parts(evidence))
        errors = np.abs(self.pool.numeric(self.held) - predictions)
        model = replace(self, spread=Spread.fitted(evidence, predictions, errors, weights))
        return replace(model, scores=errors * self.pool.scale / model.error_sizes(evidence))

    def answers(self, codes: Table, n_jobs: int | None, progress: bool) -> Iterator[Answers]:
        views = [view for role in self.roles for view in role.views]
        columns = max(self.pool.n_classes.sum(), 64 * len(self.pool.centre))
        size = sum(view.map.width + 8 * columns + 500 for view in views)
        for piece in pieces(codes.shape[0], size, progress=progress):
            rows = self._mapped(codes, np.arange(piece.start, piece.stop))
            answers = Answers([], [])
            for role, blend, own in zip(self.roles, self.combiner.blends, rows, strict=True):
                found, near = [], []
                for view, queries in zip(role.views, own, strict=True):
                    ridges = view.map.ridges[ridges_used(blend)]
                    near.append(view.neighborhoods(queries, self.pool, ridges, n_jobs))
                    found.append(view.evidence(queries, self.pool, near[-1]))
                answers.roles.append(averaged(found))
                answers.near.append(near)
            yield answers

    def _mapped(self, codes: Table, rows: Ints) -> list[list[Array]]:
        """For each role and each of its views."""
        found = []
        for number, space in enumerate(self.spaces):
            roles = [role for role in self.roles if role.space == number]
            maps = [view.map for role in roles for view in role.views]
            each = iter(mapped(space, maps, codes, rows, Workers()))
            found += [[next(each) for _ in role.views] for role in roles]
        return found

    def _novelty(self, evidence: list[Evidence]) -> Floats:
        """1 among the rows; past that, how many times further a query is than nearly all were."""
        pairs = zip(evidence, self.roles, strict=True)
        ratios = [found["reach"] / role.usual_reach for found, role in pairs]
        return np.maximum(np.mean(ratios, axis=0), 1)[:, None]

    def logit_terms(self, evidence: list[Evidence]) -> list[dict[str, Floats]]:
        """For each output. A novel query's probabilities move toward the base rates."""
        assert isinstance(self.combiner, Softmax)
        doubt, outputs = self._novelty(evidence) ** 2, []
        for number, output in enumerate(self.pool.outputs):
            terms = self.combiner.terms(evidence, number, output)
            present = evidence[0]["prior"][:, output] > 0
            new = present[0] & ~self.in_trend[output]
            if new.any() and isinstance(self.spaces[0], Ramps):
                # A table's trend knows only the classes of `fit`, so later ones get their votes.
                votes = np.mean([found["votes"][:, 0, output] for found in evidence], axis=0)
                logits, old = np.sum(list(terms.values()), axis=0), present & ~new
                shares = probabilities_of(logits, old) if old.any() else 0
                shares = np.where(new, votes, shares * (1 - votes[:, new].sum(1, keepdims=True)))
                terms["new_classes"] = (
                    np.log(np.maximum(shares, 0) + 1e-3 / present[0].sum()) - logits
                )
            terms = {name: term / doubt for name, term in terms.items()}
            prior = np.log(np.where(present, evidence[0]["prior"][:, output], 1))
            outputs.append(terms | {"prior": terms["prior"] + (1 - 1 / doubt) * prior})
        return outputs

    def probabilities(self, evidence: list[Evidence]) -> list[Floats]:
        return [
            probabilities_of(np.sum(list(terms.values()), 0), evidence[0]["prior"][:, output] > 0)
            for terms, output in zip(self.logit_terms(evidence), self.pool.outputs, strict=True)
        ]

    def values(self, evidence: list[Evidence]) -> tuple[Floats, Floats]:
        """The vote and the trend term, in the targets' units."""
        assert isinstance(self.combiner, Blend)
        votes, term = self.combiner.parts(evidence)
        return votes * self.pool.scale + self.pool.centre, term * self.pool.scale

    def error_sizes(self, evidence: list[Evidence]) -> Floats:
        assert isinstance(self.combiner, Blend)
        predictions = np.add(*self.combiner.parts(evidence))
        if self.spread is None:
            return np.ones_like(predictions)
        return self.spread.of(evidence, predictions) * self._novelty(evidence) * self.pool.scale

    def thresholds(self, coverage: float) -> Floats:
        """Each output's conformal quantile; infinite if too few rows were held out."""
        weights = self.pool.weights[self.held]
        if not len(weights):
            return np.full(self.scores.shape[1], np.inf)
        weights = weights / weights.max()
        # The query counts as one more row, of the weight that a row drawn by weight has.
        # With groups it counts as one more group, as far as a few groups can bear that.
        total, one = weights.sum(), weights @ weights / weights.sum()
        as_group = min(coverage * (total + one * self.group_size), total * (1 + coverage) / 2)
        needed = max(coverage * (total + one), as_group) * (1 - 1e-12)
        found = []
        for scores in self.scores.T:
            order = np.argsort(scores)
            place = np.searchsorted(weights[order].cumsum(), needed)
            found.append(np.append(scores[order], np.inf)[place])
        return np.array(found)

    def _with_views(self, pool: Pool, views: list[list[View]]) -> "Model":
        roles = [replace(role, views=own) for role, own in zip(self.roles, views, strict=True)]
        return replace(self, pool=pool, roles=roles)

    def renumbered(self, places: list[Ints], n_classes: Ints) -> "Model":
        """With other classes, among which each output's old ones have those places, or −1."""
        pairs = zip(places, self.pool.targets.T, strict=True)
        targets = np.column_stack([np.maximum(own, 0)[labels] for own, labels in pairs])
        pool = replace(self.pool, targets=targets, n_classes=n_classes)
        moved = np.concatenate([own + o.start for own, o in zip(places, pool.outputs, strict=True)])

        kept = np.concatenate(places) >= 0

        def widened(values: Array) -> Array:
            out = np.zeros((n_classes.sum(), *values.shape[1:]), values.dtype)
            out[moved[kept]] = values[kept]
            return out

        views = [[replace(v, sums=widened(v.sums)) for v in role.views] for role in self.roles]
        return replace(self._with_views(pool, views), in_trend=widened(self.in_trend))

    def extended(
        self, codes: Table, targets: Array, weights: Floats, labels: Array | None
    ) -> "Model":
        pool, firsts = self.pool.extended(row_keys(codes), targets, weights, labels)
        views = [role.views for role in self.roles]
        if len(firsts):
            pairs = zip(views, self._mapped(codes, firsts), strict=True)
            views = [[v.changed(added=r) for v, r in zip(*pair, strict=True)] for pair in pairs]
        if pool.classifies and weights.any():
            added, points = pool.subset(len(self.pool.points) + np.flatnonzero(weights))
            views = [[view.counted(added.totals, points) for view in own] for own in views]
        return self._with_views(pool, views)

    def without(self, rows: Ints) -> "Model":
        pool, emptied = self.pool.without(rows)
        if not len(pool.keys):
            raise ValueError("That would forget every row that has any weight.")
        views = [[v.changed(removed=emptied).recounted(pool) for v in r.views] for r in self.roles]
        kept = pool.points[self.held] >= 0
        return replace(
            self._with_views(pool, views), held=self.held[kept], scores=self.scores[kept]
        )
