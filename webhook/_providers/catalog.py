"""Every provider. A Service gets the first that recognises it, and the last recognises all."""

from webhook._providers import aws, cilium, cloud, k3s, metallb, nodeport, other

PROVIDERS = {
    provider.name: provider
    for provider in (
        aws.PROVIDER,
        nodeport.PROVIDER,
        metallb.PROVIDER,
        cilium.PROVIDER,
        k3s.PROVIDER,
        cloud.PROVIDER,
        other.PROVIDER,
    )
}
