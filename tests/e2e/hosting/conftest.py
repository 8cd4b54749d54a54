import pytest

from tests.support.servers import Minio, Postgres, Redis


@pytest.fixture(scope="package")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="package")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="package")
def minio():
    with Minio() as server:
        yield server


@pytest.fixture(scope="package")
def create_shared_environment(postgres, minio):
    """Return a factory of environments for a site that stores nothing in its data directory."""
    return lambda: {
        "DATABASE_URL": postgres.create_database(),
        "AGENTPLATFORM_STORAGE_URL": minio.create_bucket(),
        "AGENTPLATFORM_SECRET_KEY": "one key for every process of the site, long enough to be safe",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
