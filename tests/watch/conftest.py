import warnings

import pytest


@pytest.fixture(autouse=True)
def no_unexpected_warnings():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "statsagg")
        yield
