"""What a Service asks of nodeward, read from its spec and annotations."""

import difflib
import functools
import re
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple, TypeVar

from msgspec import Struct

from webhook._model import names
from webhook._model.objects import LOAD_BALANCER, NODE_PORT, Service
from webhook._rules import selectors
from webhook._rules.dns_names import is_dns_name, split_names
from webhook._rules.durations import parse_duration
from webhook._rules.risk import Minimum
from webhook._rules.selectors import Selector, SelectorError
from webhook._rules.settings import RuleSettings, Scope
from webhook._rules.text import one_line, quoted

DEFAULT_TTL = 30
MAX_DNS_NAMES = 32
_MAX_TTL = 2**31 - 1  # RFC 2181, section 8
_MAX_UNKNOWN_KEYS = 8  # a typo is one or two; each costs a fuzzy search
_WHOLE_NUMBER = re.compile(r"[0-9]{1,9}")

_DIALECTS = {
    names.NODE_SELECTOR: selectors.parse_kubernetes,
    names.HETZNER_NODE_SELECTOR: selectors.parse_kubernetes,
    names.AWS_NODE_LABELS: selectors.parse_aws,
    names.OPENSTACK_NODE_SELECTOR: selectors.parse_openstack,
}

T = TypeVar("T")


class Access(StrEnum):
    AUTOMATIC = "automatic"
    PUBLIC = "public"
    PRIVATE = "private"


class Problem(NamedTuple):
    annotation: str
    message: str
    unreadable: bool = True  # false for an unknown key, which has no value to get wrong


class DnsRequest(Struct, frozen=True, gc=False):
    """The DNS annotations. None stands for a value that cannot be read."""

    names: tuple[str, ...]
    complete: bool  # false if the list also held something that is not a name
    access: Access | None
    ttl: int | None


class Policy(Struct, frozen=True, gc=False):
    """None stands for a value that cannot be read: what depends on it must stay as it is."""

    ignored: bool = False
    covered: bool = False
    local: bool = False
    selector: Selector | None = None
    scope: Scope | None = None
    minimum: Minimum = Minimum()
    dns: DnsRequest | None = None  # here None means that the Service asks for no records
    problems: tuple[Problem, ...] = ()

    def defines_same_set(self, other: "Policy") -> bool:
        mine = (self.covered, self.local, self.selector, self.scope)
        return mine == (other.covered, other.local, other.selector, other.scope)

    def cannot_read(self, annotation: str) -> bool:
        return any(problem.annotation == annotation for problem in self.problems)


_IGNORED = Policy(ignored=True)
_UNCOVERED = Policy()


def read_policy(service: Service, rules: RuleSettings) -> Policy:
    through_nodes = service.type in (NODE_PORT, LOAD_BALANCER) and not _targets_pods(service)
    if not through_nodes and not service.annotations:
        return _UNCOVERED

    reader = _Reader(service)
    ignore = reader.read(names.IGNORE, _boolean, False)
    if ignore or service.load_balancer_class in rules.ignored_classes:
        return _IGNORED
    # The stamp is the only record of what an unreadable `ignore` said before.
    ignored = ignore is None and service.stamp.hash is None
    covered = through_nodes and not ignored

    selector = reader.selector(foreign=covered)
    scope = reader.read(names.HASH_SCOPE, _scope, rules.hash_scope)
    minimum = reader.read(names.MIN_ELIGIBLE_NODES, _minimum, Minimum()) or Minimum()
    dns = reader.dns()
    reader.unknown_keys()
    if not covered:
        return Policy(ignored=ignored, problems=tuple(reader.problems))
    if not service.room_for_stamp:
        message = f"its annotations are too close to the 256 KiB limit to add {names.HASH}"
        reader.problems.append(Problem(names.HASH, message, unreadable=False))
    return Policy(
        covered=True,
        local=service.local,
        selector=selector,
        scope=scope,
        minimum=minimum,
        dns=dns,
        problems=tuple(reader.problems),
    )


def has_stale_ingress(service: Service, policy: Policy) -> bool:
    return bool(service.ingress) and service.type != LOAD_BALANCER and not policy.ignored


def released_addresses(old: Service, new: Service, policy: Policy) -> list[str]:
    """The load balancer addresses that a Service gives up by changing its type."""
    leaves = old.type == LOAD_BALANCER and new.type != LOAD_BALANCER and not policy.ignored
    return old.ingress_addresses if leaves else []


def cloud_selector(service: Service) -> Selector:
    """The part of a readable selector that a cloud controller knows of: all but our own."""
    keys = (_DIALECTS.keys() & service.annotations.keys()) - {names.NODE_SELECTOR}
    return _all_of(*(_parse_selector(key, service.annotations[key]) for key in keys))


def _targets_pods(service: Service) -> bool:
    """An AWS load balancer in IP mode sends traffic straight to Pods."""
    return service.type == LOAD_BALANCER and (
        service.annotations.get(names.AWS_TARGET_TYPE, "").strip() == "ip"
        or service.annotations.get(names.AWS_LOAD_BALANCER_TYPE, "").strip() == "nlb-ip"
    )


class _Reader:
    """Reads annotations, and collects what is wrong with them."""

    def __init__(self, service: Service) -> None:
        self._annotations = service.annotations
        self.problems: list[Problem] = []

    def read(self, key: str, parse: Callable[[str], T], default: T) -> T | None:
        if key not in self._annotations:
            return default
        value = self._annotations[key]
        try:
            return parse(value.strip())
        except ValueError as error:
            self._unreadable(key, value, str(error))
            return None

    def selector(self, *, foreign: bool) -> Selector | None:
        parts = []
        readable = True
        for key in _DIALECTS if foreign else (names.NODE_SELECTOR,):
            if (text := self._annotations.get(key)) is not None:
                try:
                    parts.append(_parse_selector(key, text))
                except SelectorError as error:
                    self._unreadable(key, text, str(error))
                    readable = False
        return _all_of(*parts) if readable else None

    def dns(self) -> DnsRequest | None:
        access = self.read(names.DNS_ACCESS, _access, Access.AUTOMATIC)
        ttl = self.read(names.DNS_TTL, _ttl, DEFAULT_TTL)
        text = self._annotations.get(names.DNS_NAMES, "")
        listed = split_names(text)
        if len(listed) > MAX_DNS_NAMES:
            self._unreadable(names.DNS_NAMES, text, f"it lists more than {MAX_DNS_NAMES} names")
            return DnsRequest((), False, access, ttl)
        valid = tuple(filter(is_dns_name, listed))
        for name in listed:
            if name not in valid:
                self._unreadable(names.DNS_NAMES, name, "it is not a DNS name")
        return DnsRequest(valid, len(valid) == len(listed), access, ttl) if listed else None

    def unknown_keys(self) -> None:
        known = (*names.USER_ANNOTATIONS, names.PROBE)
        unknown = [k for k in self._annotations if k.startswith(names.PREFIX) and k not in known]
        for key in sorted(unknown)[:_MAX_UNKNOWN_KEYS]:
            message = f"{one_line(key, 80)} is not a Service annotation that nodeward knows"
            if close := difflib.get_close_matches(key, names.USER_ANNOTATIONS, n=1, cutoff=0.8):
                message += f"; did you mean {close[0]}?"
            self.problems.append(Problem(key, message, unreadable=False))

    def _unreadable(self, key: str, value: str, why: str) -> None:
        self.problems.append(Problem(key, f"{key} {quoted(value, 40)} is unreadable: {why}"))


# Many Services share a few selectors, and one write is read by two reviews and a watch.
@functools.lru_cache(maxsize=256)
def _parse_selector(annotation: str, text: str) -> Selector:
    return Selector(_DIALECTS[annotation](text))


@functools.lru_cache(maxsize=256)
def _all_of(*parts: Selector) -> Selector:
    return Selector(requirement for part in parts for requirement in part.constraints.items())


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ValueError('use "true" or "false"')
    return text.lower() == "true"


def _scope(text: str) -> Scope:
    if text.lower() not in (Scope.ELIGIBLE, Scope.MEMBERS):
        raise ValueError('use "eligible" or "members"')
    return Scope(text.lower())


def _access(text: str) -> Access:
    if text.lower() not in (Access.PUBLIC, Access.PRIVATE):
        raise ValueError('use "public" or "private"')
    return Access(text.lower())


def _minimum(text: str) -> Minimum:
    if not _WHOLE_NUMBER.fullmatch(text):
        raise ValueError('use a whole number, such as "2"')
    return Minimum(int(text), declared=True)


def _ttl(text: str) -> int:
    seconds = int(text) if _WHOLE_NUMBER.fullmatch(text) else parse_duration(text)
    if seconds is None or not 1 <= seconds <= _MAX_TTL or seconds != int(seconds):
        raise ValueError('use whole seconds, such as "60" or "1m"')
    return int(seconds)
