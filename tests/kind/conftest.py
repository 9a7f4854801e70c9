"""The one cluster that the checks on kind share."""

import pytest

from tests.kind import shop
from tests.support.kind import kind_cluster


@pytest.fixture(scope="session")
def _kind():
    with kind_cluster() as cluster:
        shop.deploy(cluster)
        yield cluster


@pytest.fixture
def kind(_kind, request):
    """The cluster, with the shop running and no node cordoned."""
    shop.wait_until_ready(_kind)
    failures = request.session.testsfailed
    yield _kind
    if request.session.testsfailed > failures:
        print(_kind.diagnosis())
    _kind.kubectl("uncordon", *_kind.workers)


@pytest.fixture
def bare(kind):
    """The cluster without nodeward."""
    kind.helm("uninstall", "nodeward", "--ignore-not-found")
    kind.nodeward("uninstall")
    return kind
