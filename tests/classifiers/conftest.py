import pytest
from cohorts import skip_rendering


@pytest.fixture(autouse=True)
def unrendered_charts(monkeypatch):
    """The models of a module's fixtures are made before this, and so have their pictures."""
    skip_rendering(monkeypatch)
