import math

from lungevaty.core.prediction import as_percent


def test_a_risk_is_never_rounded_to_certainty():
    risks = [0, 0.00004, 0.0001, 0.004, 0.0312, 0.999, 0.9996, 1, math.nan]
    expected = ["<0.01%", "<0.01%", "0.01%", "0.40%", "3.1%", "99.9%", ">99.9%", ">99.9%", "-"]
    assert [as_percent(risk) for risk in risks] == expected
