import pytest

from lungevaty.training.labels import LabelRule, yearly_labels


@pytest.mark.parametrize(
    ("event", "days", "cumulative", "sybil"),
    [
        (True, 0, "111111", "1-----"),
        (True, 364, "111111", "1-----"),
        (True, 365, "011111", "01----"),
        (True, 2189, "000001", "000001"),
        (True, 2190, "000000", "000000"),
        (False, 364, "------", "0-----"),
        (False, 365, "0-----", "00----"),
        (False, 2189, "00000-", "000000"),
        (False, 4000, "000000", "000000"),
    ],
)
def test_both_rules_at_the_edges_of_years(event, days, cumulative, sybil):
    for rule, expected in (LabelRule.CUMULATIVE, cumulative), (LabelRule.SYBIL, sybil):
        (targets,), (counts,) = yearly_labels([event], [days], rule)
        assert "".join(str(int(t)) if c else "-" for t, c in zip(targets, counts, strict=True)) == expected
