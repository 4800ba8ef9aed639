"""Where the server listens, whom it answers, and how much it accepts."""

import socket
from dataclasses import dataclass, field
from ipaddress import ip_address

from linrank.errors import InputError


@dataclass(frozen=True)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    token: str | None = field(default=None, repr=False)
    token_waived: bool = False
    max_candidates: int = 10_000  # For rows to predict, too.
    max_body: int = 4_000_000  # Bytes.
    events: str | None = field(default=None, repr=False)  # A file, or a Redis address.

    def __post_init__(self) -> None:
        for name in ("workers", "max_candidates", "max_body"):
            if (value := getattr(self, name)) < 1:
                raise InputError(f"--{name.replace('_', '-')} is {value}; give 1 or more")
        if not 0 <= self.port < 1 << 16:
            raise InputError(f"--port is {self.port}; give 1 to 65535, or 0 for any free port")
        if self.token is not None and self.token_waived:
            raise InputError("there is both a token and --no-token; drop one")
        if self.token is not None and not (self.token and all("!" <= c <= "~" for c in self.token)):
            raise InputError("the token is empty, or is not ASCII without spaces; give another")

    @property
    def local_only(self) -> bool:
        """Whether nothing but being on this machine entitles a client to an answer."""
        return self.token is None and not self.token_waived

    def address(self) -> tuple[socket.AddressFamily, str]:
        """The address to listen on, if these settings allow it."""
        try:
            found = socket.getaddrinfo(self.host, None, type=socket.SOCK_STREAM)
        except (socket.gaierror, UnicodeError):
            raise InputError(f"--host {self.host!r} is no known address; check it") from None
        family, address = min((each[0], str(each[4][0])) for each in found)  # IPv4 if there is one.
        if self.local_only and not ip_address(address).is_loopback:
            raise InputError(
                f"--host {self.host} lets other machines in; set LINRANK_TOKEN to a secret that "
                "clients must send, or pass --no-token to answer anyone"
            )
        return family, address

    def bind(self) -> socket.socket:
        """A socket that holds the port, and refuses connections until a warm worker listens."""
        family, address = self.address()
        # asyncio turns Nagle's delay off only for sockets that name their protocol.
        bound = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
        # Elsewhere SO_REUSEADDR only allows a quick restart. On Windows it shares the port.
        reuse = getattr(socket, "SO_EXCLUSIVEADDRUSE", socket.SO_REUSEADDR)
        bound.setsockopt(socket.SOL_SOCKET, reuse, 1)
        try:
            bound.bind((address, self.port))
        except OSError as error:
            bound.close()
            raise InputError(
                f"cannot listen on {address} port {self.port} ({error.strerror}); "
                "choose another --port or --host"
            ) from None
        return bound
