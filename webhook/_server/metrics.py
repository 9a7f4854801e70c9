"""Prometheus metrics. The parts keep plain counters; only this module knows their names."""

import asyncio
import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from webhook._admission.review import Outcome
from webhook._server.replica import Replica
from webhook._server.term import Term

_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 1, 2)

# Name, labels and help. A name that ends in `_total` is a counter; the others are gauges.
_DECLARED = {
    "reviews_total": ("webhook kind outcome", "Reviews answered."),
    "bad_requests_total": ("", "Bodies that were not an AdmissionReview."),
    "internal_errors_total": ("component", "Errors that nodeward worked around."),
    "writes_total": ("controller result", "Writes by the controllers."),
    "watch_restarts_total": ("resource reason", "Watches that ended early."),
    "undecodable_objects_total": ("resource", "Objects that a watch skipped."),
    "watch_staleness_seconds": ("resource", "Time since a cache was known to be current."),
    "leader": ("", "1 while this replica holds the Lease."),
    "certificate_expiry_timestamp_seconds": ("", "When the served certificate expires."),
    "service_eligible_nodes": ("namespace service", "A covered Service's eligible nodes."),
    "service_ready_nodes": ("namespace service", "Those that count against its minimum."),
    "service_minimum_nodes": ("namespace service", "The minimum of a covered Service."),
    "gate_held_seconds": ("node", "The age of a node that the join gate holds."),
    "queue_depth": ("controller", "Work that is waiting, delayed or in hand."),
    "webhook_reachable": ("webhook", "1 if the last dry-run probe was reviewed."),
    "crd_available": ("resource", "1 once a custom resource has been listed."),
    "dns_placeholder": ("namespace name", "1 for a DNSEndpoint that holds a placeholder."),
}

# By metric, the values at one moment, keyed by a label's value or by a tuple of them.
Readings = dict[str, Mapping[Any, float]]


class Metrics:
    def __init__(self, replica: Replica) -> None:
        self.bad_requests = 0
        self._replica = replica
        self._reviews: Counter[tuple[str, str, Outcome]] = Counter()
        self._registry = prometheus.CollectorRegistry()
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        prometheus.ProcessCollector(registry=self._registry)
        latency = prometheus.Histogram(
            "nodeward_review_duration_seconds",
            "Time from a review's last byte to its answer.",
            ["webhook", "kind"],
            buckets=_BUCKETS,
            registry=self._registry,
        )
        self._latency = functools.cache(latency.labels)

    def reviewed(self, phase: str, kind: str, outcome: Outcome, seconds: float) -> None:
        self._reviews[phase, kind, outcome] += 1
        self._latency(phase, kind).observe(seconds)

    async def render(self) -> bytes:
        # Read on the event loop, where nothing changes under us. Format off it: with thousands of
        # Services that takes longer than a review should wait.
        readings = self._process()
        if self._replica.caches.current:  # better no figures than wrong ones
            readings |= _cluster(self._replica)
        if self._replica.term:
            readings |= _leader(self._replica.term)
        scrape = _Scrape(self._registry, readings)
        return await asyncio.to_thread(prometheus.generate_latest, scrape)

    def _process(self) -> Readings:
        replica, expires = self._replica, self._replica.tls.expires
        errors = replica.crashes.copy()
        if replica.term:
            errors.update({each.name: each.crashes for each in replica.term.controllers})
        errors["admission"] = sum(n for key, n in self._reviews.items() if Outcome.ERROR in key)
        errors["certificate"] = replica.keeper.failures
        errors["budget"] = replica.budget.failures if replica.budget else 0
        return {
            "reviews_total": self._reviews.copy(),
            "bad_requests_total": {(): self.bad_requests},
            "internal_errors_total": errors,
            "writes_total": replica.writer.writes.copy(),
            "watch_restarts_total": replica.watch_stats.restarts.copy(),
            "undecodable_objects_total": replica.watch_stats.undecodable.copy(),
            "watch_staleness_seconds": {
                w.resource.plural: w.silence for w in replica.caches.watches
            },
            "leader": {(): replica.elector.held},
            "certificate_expiry_timestamp_seconds": {(): expires.timestamp()} if expires else {},
        }


def _cluster(replica: Replica) -> Readings:
    services, now = replica.snapshot.services, datetime.now(UTC)
    tallies = {key: view.sets.tally for key, view in services.items() if view.sets}
    return {
        "service_eligible_nodes": {key: tally.eligible for key, tally in tallies.items()},
        "service_ready_nodes": {key: tally.ready for key, tally in tallies.items()},
        "service_minimum_nodes": {key: services[key].policy.minimum.nodes for key in tallies},
        "gate_held_seconds": {
            name: (now - datetime.fromisoformat(node.created)).total_seconds()
            for name, node in replica.snapshot.nodes.items()
            if node.gated
        },
    }


def _leader(term: Term) -> Readings:
    depths = {each.name: len(each.queue) for each in term.controllers}
    return {
        "queue_depth": depths | {term.recorder.name: term.recorder.waiting},
        "webhook_reachable": term.probe.reached,
        "crd_available": {watch.resource.plural: watch.filled.is_set() for watch in term.watches},
        "dns_placeholder": {
            key: 1
            for key, stored in (term.dns.stored.items() if term.dns else ())
            if any(record.is_placeholder for record in stored.records)
        },
    }


class _Scrape:
    def __init__(self, registry: prometheus.CollectorRegistry, readings: Readings) -> None:
        self._registry, self._readings = registry, readings

    def collect(self) -> Iterator[Metric]:
        yield from self._registry.collect()
        for name, (labels, description) in _DECLARED.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"nodeward_{name}", description, labels=labels.split())
            for key, value in self._readings.get(name, {}).items():
                family.add_metric(key if isinstance(key, tuple) else (key,), value)
            yield family
