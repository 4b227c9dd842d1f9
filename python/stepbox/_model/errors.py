"""The exceptions for a fault that is neither the code's nor the caller's."""


class SandboxError(RuntimeError):
    """The installation or the machine cannot run sessions. The code never causes this."""

    __module__ = "stepbox"


class UnavailableError(SandboxError):
    """Nothing was done, and the same call may work later: a server is away, or a name is held."""

    __module__ = "stepbox"


class SessionLostError(SandboxError):
    """This session is gone, and a step that was under way may have run in part or in whole."""

    __module__ = "stepbox"
