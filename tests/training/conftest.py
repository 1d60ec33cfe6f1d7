import pytest

from tests.support.training import write_data


@pytest.fixture(scope="session")
def data(made_once):
    """A folder with manifest.csv and cache/. Tests only read it."""
    return made_once("training-data", write_data)
