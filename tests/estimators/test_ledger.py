"""The ledger of a model's rows agrees with a dictionary from each number to its label."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nnklearn._estimators.ledger import Ledger
from nnklearn._util.saved_forms import plain, restored

ADD = st.tuples(st.sampled_from(["unlabelled", "text", "own numbers"]), st.integers(1, 4))
FORGET = st.tuples(st.sampled_from(["by number", "by label"]), st.integers(0, 50))


@given(st.lists(ADD | FORGET, max_size=10))
def test_rows_keep_their_numbers_and_labels_through_any_changes(steps):
    ledger, expected, n_numbers = Ledger.of(0), {}, 0
    for kind, value in steps:
        if not kind.startswith("by"):
            numbers = range(n_numbers, n_numbers := n_numbers + value)
            labels = [f"row {number % 3}" if kind == "text" else number for number in numbers]
            ledger = ledger.extended(value, None if kind == "unlabelled" else np.array(labels))
            expected |= zip(numbers, labels, strict=True)
        elif expected:
            number = list(expected)[value % len(expected)]
            if kind == "by number":
                places, gone = ledger.places_to_forget(None, [number], None), [number]
            else:
                places = ledger.places_to_forget(None, None, [expected[number]])
                gone = [other for other in expected if expected[other] == expected[number]]
            ledger = ledger.without(places)
            expected = {number: label for number, label in expected.items() if number not in gone}
        ledger = restored(plain(ledger))
        assert (ledger.n_rows, ledger.n_numbers) == (len(expected), n_numbers)
        assert ledger.numbers.tolist() == list(expected)
        assert ledger.labels_or_numbers.tolist() == list(expected.values())
