from hypothesis import given
from hypothesis import strategies as st

from feedcheck.loads.files import stretches_for


@given(st.lists(st.integers(0, 40), min_size=1, max_size=6), st.integers(1, 20), st.floats(0, 0.999))
def test_the_parts_hold_every_item_once_and_are_equal(lengths, parts, turn):
    items = [
        [(row, at) for row, start, end in stretches_for(part, parts, lengths, turn) for at in range(start, end)]
        for part in range(parts)
    ]
    assert sorted(item for own in items for item in own) == [(n, at) for n, x in enumerate(lengths) for at in range(x)]
    assert max(map(len, items)) - min(map(len, items)) <= 1
