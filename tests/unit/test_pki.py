import ssl
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.cli import run
from webhook._tls.pki import Pair
from webhook._tls.serving import renew

START, LIFETIME = datetime(2030, 1, 1, tzinfo=UTC), timedelta(days=90)
HOSTS = ["nodeward.nodeward-system.svc", "127.0.0.1"]
FIRST = renew({}, HOSTS, LIFETIME, START)


def changed(stored=FIRST, *, days=0, hosts=HOSTS, lifetime=LIFETIME):
    renewed = renew(stored, hosts, lifetime, START + timedelta(days=days))
    return sorted(key for key in FIRST if renewed[key] != FIRST[key])


def test_renewal_comes_at_two_thirds():
    assert changed(days=59.99) == []
    assert changed(days=60) == changed(days=599) == ["tls.crt", "tls.key"]
    assert changed(days=600) == ["ca.crt", "ca.key", "tls.crt", "tls.key"]


def test_a_shorter_lifetime_or_a_new_host_renews_and_the_reverse_does_not():
    assert changed(days=20, lifetime=timedelta(days=30)) == ["tls.crt", "tls.key"]
    assert changed(hosts=[*HOSTS, "dev.example.com"]) == ["tls.crt", "tls.key"]
    assert changed(days=20, lifetime=LIFETIME * 2, hosts=HOSTS[:1]) == []


def test_a_pair_from_another_ca_is_replaced():
    other = renew({}, HOSTS, LIFETIME, START)
    mixed = FIRST | {key: other[key] for key in ("tls.crt", "tls.key")}
    assert renew(mixed, HOSTS, LIFETIME, START)["tls.crt"] != other["tls.crt"]


@pytest.mark.filterwarnings("ignore::UserWarning")  # cryptography's, about damaged fields
@pytest.mark.parametrize("entry", ["ca.crt", "tls.crt"])
def test_one_damaged_byte_anywhere_heals(entry):
    whole = ssl.PEM_cert_to_DER_cert(FIRST[entry].decode())
    for at, byte in enumerate(whole):
        damaged = ssl.DER_cert_to_PEM_cert(whole[:at] + bytes([byte ^ 4]) + whole[at + 1 :])
        healed = renew(FIRST | {entry: damaged.encode()}, HOSTS, LIFETIME, START)
        authority = Pair.load(healed["ca.crt"], healed["ca.key"])
        assert Pair.load(healed["tls.crt"], healed["tls.key"]).serves(HOSTS, authority), at


def test_certs_keeps_its_ca_and_its_keys_private(tmp_path):
    def pair(name):
        return Pair.load(*((tmp_path / f"{name}.{kind}").read_bytes() for kind in ("crt", "key")))

    assert run("certs", "--out", tmp_path).code == 0
    authority = pair("ca")
    assert run("certs", "--out", tmp_path, "--host=dev.example.com", "-n", "edge").code == 0
    assert pair("tls").serves(["nodeward.edge.svc", "dev.example.com", "127.0.0.1"], authority)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("*.key")} == {0o600}


def test_certs_does_not_overwrite_someone_elses(tmp_path):
    (tmp_path / "tls.key").write_text("precious")
    result = run("certs", "--out", tmp_path)
    assert (result.code, (tmp_path / "tls.key").read_text()) == (1, "precious")
    assert "no CA that this command can sign with" in result.stderr
