"""The objects with which load balancers pick nodes, and Services of those load balancers."""

from tests.support.objects import daemon_set, service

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


def bgp_peer(name, *zones):
    return l2(name, *zones) | {"apiVersion": "metallb.io/v1beta2", "kind": "BGPPeer"}


def _cluster_scoped(api_version, kind, name, spec, labels=None):
    metadata = {"name": name, "labels": labels or {}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def calico(*cidrs, name="default", api_version="crd.projectcalico.org/v1"):
    spec = {"serviceLoadBalancerIPs": [{"cidr": each} for each in cidrs]}
    return _cluster_scoped(api_version, "BGPConfiguration", name, spec)


def cilium_bgp(zone, *, version="v2", **advertised):
    """The nodes of a zone announce every Service, unless `advertised` says otherwise."""
    api, wanted = f"cilium.io/{version}", {"for": "routers"}
    instances = [{"peers": [{"peerConfigRef": {"name": "router"}}]}]
    nodes = {"nodeSelector": {"matchLabels": {"zone": zone}}, "bgpInstances": instances}
    families = {"families": [{"advertisements": {"matchLabels": wanted}}]}
    entry = {"service": {"addresses": ["LoadBalancerIP"]}, "selector": {}} | advertised
    return [
        _cluster_scoped(api, "CiliumBGPClusterConfig", "racks", nodes),
        _cluster_scoped(api, "CiliumBGPPeerConfig", "router", families),
        _cluster_scoped(api, "CiliumBGPAdvertisement", "all", {"advertisements": [entry]}, wanted),
    ]


def peering_policy(zone, **router):
    spec = {"nodeSelector": {"matchLabels": {"zone": zone}}, "virtualRouters": [router]}
    return _cluster_scoped("cilium.io/v2alpha1", "CiliumBGPPeeringPolicy", "racks", spec)


def announcer(image, *args, env=None, zone=None, name="announcer", namespace="kube-system", **pod):
    variables = [{"name": key, "value": value} for key, value in (env or {}).items()]
    container = {"name": "main", "image": image, "args": list(args), "env": variables}
    nodes = {"nodeSelector": {"zone": zone}} if zone else {}
    return daemon_set(name, namespace, containers=[container], **nodes, **pod)


def speaker(*args, tag="v0.15.2", **options):
    return announcer(f"example.com/metallb/speaker:{tag}", *args, **options)


def kube_vip(*args, **options):
    options.setdefault("env", {"svc_enable": "true"})
    return announcer("example.com/kube-vip/kube-vip:v1.0.0", *args, **options)


def alb(*services, name="site", of_class="alb", **annotations):
    """`target_type="ip"` is the annotation `alb.ingress.kubernetes.io/target-type: ip`."""
    prefixed = {
        f"alb.ingress.kubernetes.io/{key.replace('_', '-')}": value
        for key, value in annotations.items()
    }
    paths = [
        {
            "path": f"/{each}",
            "pathType": "Prefix",
            "backend": {"service": {"name": each, "port": {"number": 80}}},
        }
        for each in services
    ]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": name, "namespace": "shop", "annotations": prefixed},
        "spec": {"ingressClassName": of_class, "rules": [{"http": {"paths": paths}}]},
    }


def having(manifest, **spec):
    return manifest | {"spec": manifest["spec"] | spec}


def metallb_status(kind, node, name="web"):
    """What a speaker keeps while it announces a Service."""
    named = {"node": node, "service-namespace": "shop", "service-name": name}
    labels = {f"metallb.io/{key}": value for key, value in named.items()}
    status = {"node": node, "serviceNamespace": "shop", "serviceName": name}
    return kind.new({"generateName": "l2-", "namespace": "other", "labels": labels}, status=status)
