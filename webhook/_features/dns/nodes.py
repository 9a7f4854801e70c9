"""Keeps a DNSEndpoint for each Node, under `--node-dns-template`."""

import hashlib
import logging
from collections.abc import Collection

from webhook._features.dns.endpoints import NODE_PREFIX, DnsEndpoints
from webhook._model.objects import Key, Node
from webhook._rules.dns_names import is_dns_name
from webhook._rules.dns_records import Record, node_records
from webhook._rules.reasons import LEAVING
from webhook._runtime.context import Context
from webhook._runtime.controller import Controller

log = logging.getLogger(__name__)

_MAX_OBJECT_NAME = 253


class NodeDnsController(Controller[Key]):
    """It runs without a template too, to remove the records of an earlier one."""

    name = "node-dns"

    def __init__(self, context: Context, endpoints: DnsEndpoints) -> None:
        super().__init__(context)
        self._endpoints = endpoints
        self._settings, self._namespace = context.settings.dns, context.settings.namespace
        self._nodes: dict[Key, str] = {}  # by the key of their object
        endpoints.listeners.append(self._endpoint_changed)

    def everything(self) -> Collection[Key]:
        self._nodes = {self._key(name): name for name in self.snapshot.nodes}
        return self._nodes.keys()

    def node_changed(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        assert node is not None
        key = self._key(node.name)
        if new:
            self._nodes[key] = node.name
        else:
            del self._nodes[key]
        self.wake([key])

    def subject(self, key: Key) -> Node | None:
        return self.snapshot.nodes.get(self._nodes.get(key, ""))

    def _endpoint_changed(self, key: Key) -> None:
        if key.namespace == self._namespace and key.name.startswith(NODE_PREFIX):
            self.queue.add([key])

    async def reconcile(self, key: Key) -> None:
        await self._endpoints.watch.filled.wait()
        if key in self._nodes:
            node = self.snapshot.nodes[self._nodes[key]]
            await self._endpoints.publish(key, node, self._records(node))
        else:
            await self._endpoints.withdraw(key)

    def _records(self, node: Node) -> tuple[Record, ...]:
        name = self._settings.node_name(node.name)
        leaving = not LEAVING.isdisjoint(self.snapshot.node_reasons(node))
        if name is None or (leaving and not self._settings.keep_cordoned):
            return ()
        if not is_dns_name(name):
            log.warning("the node's name does not make a DNS name", extra={"node": node.name})
            return ()
        return node_records(node, name, self._settings)

    def _key(self, node: str) -> Key:
        if len(NODE_PREFIX + node) > _MAX_OBJECT_NAME:
            node = hashlib.sha256(node.encode()).hexdigest()[:32]
        return Key(self._namespace, NODE_PREFIX + node)
