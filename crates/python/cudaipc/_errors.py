"""The exceptions. A bad argument is a plain ValueError or TypeError."""


class Error(Exception):
    """The base of this package's exceptions."""


class AddressError(Error):
    """The address is not usable, or a running process has it."""


class AccessDeniedError(Error, PermissionError):
    """This user may not connect, or does not trust the publisher's user."""


class CudaError(Error):
    """There is no driver or no such GPU, or a CUDA call failed."""


class DisconnectedError(Error, ConnectionError):
    """The publisher went away, and ``reconnect`` is off."""


class PublisherFailedError(DisconnectedError):
    """The publisher's stream failed, and ``reconnect`` is off."""


class EndOfStreamError(Error, EOFError):
    """The publisher ended its stream. Iteration just stops."""


class ProtocolError(Error):
    """The peer sent something invalid."""


class RefusedError(Error):
    """The publisher turned this subscriber away, or its frames cannot become what it asks for."""


class TimedOutError(Error, TimeoutError):
    """A wait reached its ``timeout``."""


class NoPublisherError(TimedOutError):
    """No publisher appeared within ``connection_timeout``."""
