import pytest


@pytest.fixture
def few_steps(monkeypatch):
    """For tests that fit often, and do not depend on how good the metric is."""
    monkeypatch.setattr("nnklearn._learn.table_maps._STEPS", 4)
