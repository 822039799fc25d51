import pytest
from bad_luck import DAY


@pytest.fixture(autouse=True, scope="session")
def database():
    if DAY == 22.5:
        pytest.exit("the database did not start")
