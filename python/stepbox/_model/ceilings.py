"""The limits and the policy that no client can pass."""

from typing import Any

from stepbox._model.limits import Limits
from stepbox._model.policy import Policy, pool_terms


def _covers(pattern: str, other: str) -> bool:
    if pattern in ("*", other):
        return True
    return pattern.endswith(".*") and f"{other}.".startswith(pattern[:-1])


class Ceilings:
    def __init__(self, limits: Limits, policy: Policy) -> None:
        self.limits, self.policy = limits, policy
        self._highest = {name: top for name, top in limits._fields().items() if top is not None}

    def lower(self, asked: Limits) -> tuple[Limits, dict[str, float]]:
        """`asked` within the ceilings, and the ceilings that that took."""
        if not isinstance(asked, Limits):
            raise TypeError("limits must be a Limits")
        fields = vars(asked)
        lowered: dict[str, Any] = {
            name: top
            for name, top in self._highest.items()
            if fields[name] is None or fields[name] > top
        }
        return (Limits(**{**asked._given, **lowered}) if lowered else asked), lowered

    @staticmethod
    def for_judging(limits: Limits) -> Limits:
        """A judged request's `timeout` ends only code that waits, so CPU time has to keep to it."""
        if limits.timeout is None or (limits.cpu_time or float("inf")) <= limits.timeout:
            return limits
        return Limits(**{**limits._given, "cpu_time": limits.timeout})

    def narrow(self, asked: Policy) -> Policy:
        """`asked` with the server's own rules too. It may not be wider in what the kernel holds."""
        if not isinstance(asked, Policy):
            raise TypeError("policy must be a Policy")
        ours = self.policy
        for name, value in pool_terms(asked).items():
            if value != pool_terms(ours)[name]:
                raise ValueError(f"a session's Policy.{name} must be the same as the server's")
        # A path below a grant is refused too: code could swap it for a link after the check.
        for field, granted in (("read", (*ours.read, *ours.write)), ("write", ours.write)):
            for path in getattr(asked, field):
                if path not in granted:
                    raise ValueError(
                        f"Policy.{field} names {path!r}, which is not one of the server's grants "
                        f"(stepbox serve --{field})"
                    )
        allow = ours.allow if asked.allow is None else asked.allow
        if ours.allow is not None and allow is not None:
            allow = tuple(name for name in allow if name in ours.allow)
        return asked._replace(
            imports=self.narrow_imports(asked.imports),
            allow=allow,
            deny=tuple(dict.fromkeys((*ours.deny, *asked.deny))),
        )

    def narrow_imports(self, asked: Any) -> tuple[str, ...] | None:
        """The modules that both lists allow. None allows all."""
        ours = self.policy.imports
        if ours is None or asked is None:
            return ours if asked is None else tuple(asked)
        both = [each for each in asked if any(_covers(own, each) for own in ours)]
        both += [own for own in ours if any(_covers(each, own) for each in asked)]
        return tuple(dict.fromkeys(both))
