import pytest

from tailwise.tasks.problems import load_problem


@pytest.fixture(scope="session")
def press(press_csv):
    return load_problem(press_csv)
