from datetime import date

import pytest

from monitor.reports.figures import Figures, percent
from monitor.reports.period import read_day
from monitor.web.report_lines import Comparison, Line


@pytest.mark.parametrize(
    "text", ["2026-03-21", " 2026/3/21 ", "20260321", "21.03.2026", "3/21/2026", "21st MARCH 2026", "Mar 21, 2026"]
)
def test_a_day_has_many_spellings(text):
    assert read_day(text) == date(2026, 3, 21)


def test_rounding_never_says_none_or_all():
    shares = [None, 0, 1e-5, 0.042, 0.1, 0.99999, 1]
    assert list(map(percent, shares)) == ["no data", "0%", "<0.1%", "4.2%", "10%", ">99.9%", "100%"]


@pytest.mark.parametrize(
    ("traces", "looping", "direction"),
    [(500, 34, "up"), (500, 12, "unclear"), (500, 1, "down"), (9, 0, "unclear"), (0, 0, "")],
)
def test_only_a_change_beyond_chance_has_a_direction(traces, looping, direction):
    assert Comparison(Line(None, Figures(traces, looping)), Line(None, Figures(3000, 60))).direction == direction
