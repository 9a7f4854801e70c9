"""The selector annotations of other projects that count under every provider."""

from collections.abc import Mapping

from webhook._rules import selectors
from webhook._rules.filters import Dialect

SHARED_SELECTORS: Mapping[str, Dialect] = {
    "load-balancer.hetzner.cloud/node-selector": selectors.parse_kubernetes,
    "service.beta.kubernetes.io/aws-load-balancer-target-node-labels": selectors.parse_aws,
    "loadbalancer.openstack.org/node-selector": selectors.parse_openstack,
}
