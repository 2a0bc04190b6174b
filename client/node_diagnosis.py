"""Why a connection failed. gRPC gives one status for every cause, so a plain TLS handshake asks again."""

import re
import socket
import ssl
from http.client import HTTPException
from typing import NamedTuple

from fedwarden.client.proxy import Proxy
from fedwarden.credentials.certificates import pem
from fedwarden.credentials.hospital import Credentials

_PROBE_SECONDS = 5.0

# OpenSSL's X509_V_ERR_* numbers.
_NOT_YET_VALID, _EXPIRED, _WRONG_PURPOSE, _WRONG_HOST, _WRONG_ADDRESS = 9, 10, 26, 62, 64


class Cause(NamedTuple):
    text: str
    lasting: bool = False
    """Whether it takes a person to put it right."""


def diagnose(host: str, port: int, own: Credentials, proxy: Proxy | None = None) -> Cause | None:
    """None means that the federation's server does answer there."""
    tls = ssl.create_default_context(cadata=pem(own.authority).decode())
    tls.set_alpn_protocols(["h2"])
    if proxy:
        return _through(proxy, tls, host, port)
    try:
        with socket.create_connection((host, port), _PROBE_SECONDS) as line:
            return _handshake(tls, line, host)
    except (socket.gaierror, UnicodeError):
        return Cause(f"the server is unreachable: the host name {host!r} is not known here")
    except ConnectionRefusedError:
        return Cause("the server is unreachable: nothing listens on that port")
    except OSError as error:
        return Cause(
            f"the server is unreachable: {error.strerror or error} "
            "(is a firewall in the way? If you need a proxy, name it in https_proxy)"
        )


def _through(proxy: Proxy, tls: ssl.SSLContext, host: str, port: int) -> Cause | None:
    named = f"the proxy at {proxy.address}"
    try:
        with proxy.tunnel(host, port, _PROBE_SECONDS) as line:
            cause = _handshake(tls, line, host)
    except (HTTPException, UnicodeError):
        return Cause(f"{named} does not answer as an HTTP proxy")
    except OSError as error:
        refusal = re.search(r"Tunnel connection failed: (\d+)", str(error))
        if not refusal:
            return Cause(f"{named} is unreachable: {error.strerror or error}")
        if refusal[1] in ("401", "407"):
            return Cause(
                f"{named} refuses the login: give it in https_proxy, as http://USER:PASSWORD@HOST:PORT", True
            )
        advice = f"it must allow CONNECT to port {port}" if refusal[1] == "403" else "the server may be down"
        return Cause(f"{named} answers {refusal[1]}: {advice}. To connect directly, add {host} to no_proxy")
    return cause and cause._replace(text=f"through {named}, {cause.text}")


def _handshake(tls: ssl.SSLContext, line: socket.socket, host: str) -> Cause | None:
    try:
        tls.wrap_socket(line, server_hostname=host).close()
    except ssl.SSLCertVerificationError as error:
        return Cause(_distrust(error.verify_code, host), lasting=True)
    except OSError:
        return Cause("the port gave no TLS handshake: the server is frozen or full, or it is another service")
    return None


def _distrust(code: int, host: str) -> str:
    if code in (_WRONG_HOST, _WRONG_ADDRESS):
        return (
            f"wrong host name: the server's certificate does not cover {host!r}. Dial a name that it covers, "
            "or ask the coordinator to add this one with `fedwarden federation renew-server --host`"
        )
    if code == _EXPIRED:
        return "the server's certificate has expired: it needs `fedwarden federation renew-server`"
    if code == _NOT_YET_VALID:
        return "the server's certificate is not valid yet: check this machine's clock"
    if code == _WRONG_PURPOSE:
        return "the certificate shown there is a hospital's, not the server's"
    return (
        "wrong certificate authority (CA): the server belongs to another federation than this hospital, "
        "or a proxy intercepts TLS"
    )
