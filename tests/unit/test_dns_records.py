import random

from tests.support.objects import model, node, service
from webhook._rules.dns_names import DnsSettings, is_dns_name
from webhook._rules.dns_records import ingress_targets, node_port_targets, service_records
from webhook._rules.policy import Access


def web(kind="NodePort", families=("IPv4",), ingress=()):
    manifest = service("web", kind) | {"status": {"loadBalancer": {"ingress": list(ingress)}}}
    manifest["spec"] |= {"ipFamilies": list(families), "ports": [{"port": 80, "nodePort": 30080}]}
    return model(manifest)


def targets(nodes, limit=100, **options):
    return node_port_targets(web(**options), False, [nodes], limit)


def test_one_nodes_change_moves_at_most_one_address_of_a_full_record():
    rng = random.Random(0)
    nodes = [model(node(f"n{n}", internal=[f"10.0.0.{n}", f"10.0.1.{n}"])) for n in range(60)]
    full = set(targets(nodes, limit=20)["A"])
    assert len(full) == 20
    moved = []
    for gone in nodes:
        rest = rng.sample([each for each in nodes if each is not gone], len(nodes) - 1)
        moved.append(len(full ^ set(targets(rest, limit=20)["A"])))
    assert sorted(moved) == [0] * 40 + [2] * 20  # one out, and one in


def test_only_valid_addresses_of_the_services_families_are_published():
    nodes = [model(node("n1", internal=["10.0.0.1", "FD00:0::1", "fe80::1%eth0", "nonsense"]))]
    assert targets(nodes) == {"A": ("10.0.0.1",)}
    assert targets(nodes, families=["IPv6"]) == {"AAAA": ("fd00::1",)}


def test_a_placeholder_is_never_mixed_with_a_real_target():
    both = web("LoadBalancer", ["IPv4", "IPv6"])
    assert service_records(both, ["a.io"], {}, 30, DnsSettings()) == (
        ("a.io", "A", 10, ("203.0.113.123",)),
        ("a.io", "AAAA", 10, ("fd00:dead:add::",)),
    )
    assert service_records(both, ["a.io"], {"A": ("10.0.0.1",)}, 30, DnsSettings()) == (
        ("a.io", "A", 30, ("10.0.0.1",)),
    )
    assert service_records(web(), ["a.io"], {}, 30, DnsSettings(placeholder=False)) == ()


def test_a_cname_stands_alone():
    hosts = [{"hostname": "b.example.net"}, {"hostname": "A.example.net"}]
    assert ingress_targets(web(ingress=hosts), 100) == {"CNAME": ("a.example.net",)}
    assert ingress_targets(web(ingress=hosts), 100, own=["a.example.net"]) == {
        "CNAME": ("b.example.net",)
    }
    assert ingress_targets(web(ingress=[*hosts, {"ip": "203.0.113.7"}]), 100) == {
        "A": ("203.0.113.7",)
    }


def test_a_load_balancers_addresses_are_narrowed_but_never_to_none():
    private = ["10.0.0.1", "100.64.0.1", "172.31.0.1", "192.168.0.1", "fd00::1"]
    public = ["172.32.0.1", "2001:db8::1"]

    def chosen(addresses, *narrowing):
        found = ingress_targets(web(ingress=({"ip": ip} for ip in addresses)), 100, *narrowing)
        return [address for record in found.values() for address in record]

    assert chosen(private + public, [Access.PRIVATE]) == private
    assert chosen(private + public, [Access.PUBLIC]) == public
    assert chosen(public, [Access.PRIVATE]) == public
    assert chosen(private, [], ["10.0.0.1".__eq__]) == ["10.0.0.1", "fd00::1"]


def test_srv_can_drop_its_dot_and_a_wildcard_has_none():
    records = service_records(
        web(), ["a.io", "*.a.io"], {"A": ("10.0.0.1",)}, 30, DnsSettings(srv_trailing_dot=False)
    )
    assert [r for r in records if r.type == "SRV"] == [
        ("_web._tcp.a.io", "SRV", 30, ("0 50 30080 a.io",))
    ]


def test_names():
    assert all(map(is_dns_name, ["a.example.com", "*.example.com", "1.example.com"]))
    assert not any(
        map(
            is_dns_name,
            [
                "",
                "a..com",
                "-a.com",
                "a_b.com",
                "a.*.com",
                "é.com",
                "a" * 64 + ".com",
                "a." * 127 + "a",
                "a.com\n",
            ],
        )
    )
