import pytest

from support.service.postgres import Postgres

# These need PostgreSQL, so pytest runs them only when the files are named: `make test-service`.
collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def _one_postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres(_one_postgres):
    """Running, even if the last test left it stopped."""
    _one_postgres.start()
    return _one_postgres


@pytest.fixture
def postgres_url(postgres):
    """An empty database."""
    yield (url := postgres.new_database())
    postgres.start()
    postgres.sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")
