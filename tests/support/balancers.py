"""The objects with which load balancers pick nodes, and Services of those load balancers."""

from tests.support.objects import service

ALLOCATED = "metallb.io/ip-allocated-from-pool"


def balancer(annotations=None, *, name="web", of_class=None, labels=None, **options):
    manifest = service(name, "LoadBalancer", annotations=annotations, **options)
    manifest["metadata"]["labels"] = labels or {}
    if of_class:
        manifest["spec"]["loadBalancerClass"] = of_class
    return manifest


def matching(*label_sets):
    return [{"matchLabels": labels} for labels in label_sets]


def _metallb(kind, name, spec, labels=None):
    metadata = {"name": name, "namespace": "other", "labels": labels or {}}
    return {"apiVersion": "metallb.io/v1beta1", "kind": kind, "metadata": metadata, "spec": spec}


def pool(name, labels=None):
    return _metallb("IPAddressPool", name, {"addresses": ["192.0.2.0/24"]}, labels)


def l2(name, *zones, **spec):
    """It announces from the nodes of these zones, or with none from all."""
    nodes = {"nodeSelectors": matching(*({"zone": zone} for zone in zones))} if zones else {}
    return _metallb("L2Advertisement", name, nodes | spec)


def bgp(name, *zones, **spec):
    return l2(name, *zones, **spec) | {"kind": "BGPAdvertisement"}


def l2_policy(name, zone=None, **spec):
    nodes = {"nodeSelector": {"matchLabels": {"zone": zone}}} if zone else {}
    return {
        "apiVersion": "cilium.io/v2alpha1",
        "kind": "CiliumL2AnnouncementPolicy",
        "metadata": {"name": name},
        "spec": {"loadBalancerIPs": True} | nodes | spec,
    }
