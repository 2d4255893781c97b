"""Looking up IP addresses in MaxMind databases."""

from ipaddress import ip_address
from typing import Any, NamedTuple

from streamproc.bloblang.errors import MappingError
from streamproc.bloblang.library import Example, State, method
from streamproc.bloblang.values import mismatch
from streamproc.core.extras import Extra
from streamproc.core.values import Value

Shape = dict[str, Any]
"""A result's fields by their keys in the database. Each has its empty value, a shape, or a list of one shape."""

_SPELLINGS = {"geoname_id": "GeoNameID", "isp": "ISP", "static_ip_score": "StaticIPScore"}
_SPELLINGS["is_anonymous_vpn"] = "IsAnonymousVPN"

_PLACE: Shape = {"geoname_id": 0, "names": None}
_REGION = _PLACE | {"iso_code": ""}
_NATION = _REGION | {"is_in_european_union": False}
_CONFIDENCE = {"confidence": 0}
_ASN: Shape = {"autonomous_system_number": 0, "autonomous_system_organization": ""}
_ISP = _ASN | dict.fromkeys(["isp", "organization", "mobile_country_code", "mobile_network_code"], "")
_COUNTRY: Shape = {
    "continent": _PLACE | {"code": ""},
    "country": _NATION,
    "registered_country": _NATION,
    "represented_country": _NATION | {"type": ""},
    "traits": {"is_anonymous_proxy": False, "is_satellite_provider": False},
}
_CITY: Shape = _COUNTRY | {
    "city": _PLACE,
    "location": {"accuracy_radius": 0, "latitude": 0, "longitude": 0, "metro_code": 0, "time_zone": ""},
    "postal": {"code": ""},
    "subdivisions": [_REGION],
}
_ENTERPRISE = _CITY | {key: _CITY[key] | _CONFIDENCE for key in ("city", "country", "registered_country", "postal")}
_ENTERPRISE["subdivisions"] = [_REGION | _CONFIDENCE]
_ENTERPRISE["traits"] = {
    **_CITY["traits"],
    **_ISP,
    **dict.fromkeys(["connection_type", "domain", "user_type"], ""),
    "is_legitimate_proxy": False,
    "static_ip_score": 0,
}
_NETWORKS = ("anonymous", "anonymous_vpn", "hosting_provider", "public_proxy", "residential_proxy", "tor_exit_node")
_ANONYMOUS = {f"is_{network}": False for network in _NETWORKS}


class _Lookup(NamedTuple):
    name: str
    subject: str
    shape: Shape
    databases: tuple[str, ...]
    """Words, one of which is in the type of any database that can answer."""
    sample: str


def _fill(shape: Any, record: Value) -> Value:
    if type(shape) is dict:
        return {
            _SPELLINGS.get(key) or key.title().replace("_", ""): _fill(inner, (record or {}).get(key))
            for key, inner in shape.items()
        }
    if type(shape) is list:
        return record and [_fill(shape[0], each) for each in record]
    return shape if record is None else record


def _open(path: str, lookup: _Lookup) -> Any:
    import maxminddb

    reader = maxminddb.open_database(path)
    kind = reader.metadata().database_type
    if not any(word in kind for word in lookup.databases):
        raise MappingError(f"{path} is a {kind} database, which does not give {lookup.subject}")
    return reader


def _declare(lookup: _Lookup) -> None:
    def look_up(address: str, path: str, *, state: State) -> dict[str, Value]:
        try:
            parsed = ip_address(address)
        except ValueError:
            raise mismatch(address, "an IPv4 or IPv6 address") from None
        if state.get("path") != path:
            state.update(reader=_open(path, lookup), path=path)
        return dict(_fill(lookup.shape, state["reader"].get(getattr(parsed, "ipv4_mapped", None) or parsed)))

    look_up.__name__ = f"geoip_{lookup.name}"
    look_up.__doc__ = (
        f"Looks up {lookup.subject} of an IP address in the MaxMind database at `path`. What is not known is empty."
    )
    mapping = f'root = this.ip.{look_up.__name__}("{lookup.name}.mmdb").{lookup.sample}.catch("unknown")'
    method(Example(mapping, '{"ip":"not an address"}', "unknown"), extra=Extra("geoip", "maxminddb"))(look_up)


_PLACES = ("City", "Country", "Enterprise")
for _each in (
    _Lookup("city", "the city", _CITY, _PLACES, "City.Names.en"),
    _Lookup("country", "the country", _COUNTRY, _PLACES, "Country.IsoCode"),
    _Lookup("enterprise", "the place and network", _ENTERPRISE, ("Enterprise",), "Traits.UserType"),
    _Lookup("asn", "the autonomous system", _ASN, ("ASN", "ISP"), "AutonomousSystemNumber"),
    _Lookup("isp", "the provider", _ISP, ("ISP",), "ISP"),
    _Lookup("anonymous_ip", "the anonymity", _ANONYMOUS, ("Anonymous",), "IsAnonymous"),
    _Lookup("connection_type", "the connection type", {"connection_type": ""}, ("Connection-Type",), "ConnectionType"),
    _Lookup("domain", "the domain", {"domain": ""}, ("Domain",), "Domain"),
):
    _declare(_each)
