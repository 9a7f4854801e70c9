"""Every name that nodeward reads from a cluster or writes to one."""

# Both webhook configurations, the Service, the ServiceAccount, the Lease and the field manager.
NAME = "nodeward"
NAMESPACE = "nodeward-system"
TLS_SECRET = "nodeward-tls"
RESERVATIONS_CONFIG_MAP = "nodeward-reservations"
PROBE_FIELD_MANAGER = "nodeward-probe"
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"

PREFIX = "nodeward.io/"

# Written by nodeward on a Service.
HASH = PREFIX + "eligible-nodes-hash"
COUNT = PREFIX + "eligible-nodes-count"
# Only ever part of a dry run.
PROBE = PREFIX + "probe"

# Written by users on a Service.
IGNORE = PREFIX + "ignore"
NODE_SELECTOR = PREFIX + "node-selector"
HASH_SCOPE = PREFIX + "hash-scope"
MIN_ELIGIBLE_NODES = PREFIX + "min-eligible-nodes"
DNS_NAMES = PREFIX + "dns-names"
DNS_ACCESS = PREFIX + "dns-access"
DNS_TTL = PREFIX + "dns-ttl"
USER_ANNOTATIONS = (
    IGNORE,
    NODE_SELECTOR,
    HASH_SCOPE,
    MIN_ELIGIBLE_NODES,
    DNS_NAMES,
    DNS_ACCESS,
    DNS_TTL,
)

# Written by users on a Node.
ALLOW_DISRUPTION = PREFIX + "allow-disruption"

# Other projects' Service annotations.
HETZNER_NODE_SELECTOR = "load-balancer.hetzner.cloud/node-selector"
OPENSTACK_NODE_SELECTOR = "loadbalancer.openstack.org/node-selector"
AWS_NODE_LABELS = "service.beta.kubernetes.io/aws-load-balancer-target-node-labels"
AWS_TARGET_TYPE = "service.beta.kubernetes.io/aws-load-balancer-nlb-target-type"
AWS_LOAD_BALANCER_TYPE = "service.beta.kubernetes.io/aws-load-balancer-type"
# external-dns changed its prefix in 0.22.
EXTERNAL_DNS_HOSTNAMES = (
    "external-dns.alpha.kubernetes.io/hostname",
    "external-dns.kubernetes.io/hostname",
)
FOREIGN_ANNOTATIONS = frozenset(
    {
        HETZNER_NODE_SELECTOR,
        OPENSTACK_NODE_SELECTOR,
        AWS_NODE_LABELS,
        AWS_TARGET_TYPE,
        AWS_LOAD_BALANCER_TYPE,
        *EXTERNAL_DNS_HOSTNAMES,
    }
)

EXCLUDE_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
# The value of that label while the join gate holds a node.
GATE_VALUE = NAME
SERVICE_NAME_LABEL = "kubernetes.io/service-name"
