import pytest
from pydantic import ValidationError

from loadlens.models.habits.settings import HabitSettings


@pytest.mark.parametrize(
    ("key", "value", "remedy"),
    [
        ("levels", {"load": [40, 10]}, "give load ascending edges"),
        ("levels", {"load": []}, "give load ascending edges"),
        ("time_bands", ["06:10", "18:00"], "quarter hours"),
        ("time_bands", ["18:00", "06:00"], "ascending"),
        ("alpha", 80, "less than or equal to 1"),
    ],
)
def test_invalid_setting_reports_a_remedy(key, value, remedy):
    with pytest.raises(ValidationError, match=remedy):
        HabitSettings(**{key: value})
