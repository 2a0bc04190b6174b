"""Who belongs to a federation: the coordinator's authority and roster, and each hospital's key."""

from fedwarden.credentials.coordinator import (
    create_federation,
    enrol,
    renew,
    renew_server,
    revoke,
    write_enrolment,
)
from fedwarden.credentials.hospital import accept_enrolment, load_credentials, request_enrolment
from fedwarden.credentials.one_machine import throwaway
from fedwarden.credentials.roster import node_id_of, read_roster

__all__ = [
    "accept_enrolment",
    "create_federation",
    "enrol",
    "load_credentials",
    "node_id_of",
    "read_roster",
    "renew",
    "renew_server",
    "request_enrolment",
    "revoke",
    "throwaway",
    "write_enrolment",
]
