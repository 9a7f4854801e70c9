"""Every provider. A Service gets the first that recognises it, and the last recognises all."""

from webhook._providers import cloud, nodeport

PROVIDERS = {
    provider.name: provider
    for provider in (
        nodeport.PROVIDER,
        cloud.PROVIDER,
    )
}
