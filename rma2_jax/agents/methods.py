"""The methods, as rows that name the observation groups of each network."""

from typing import NamedTuple

_STATE = ("agent", "object", "goal")
WHOLE = (*_STATE, "privileged", "progress")
EXTRA = ("command", "hardware")


class Method(NamedTuple):
    """With no encoder there is no z, and with no adapter there is no second phase."""

    actor: tuple[str, ...]
    encoder: tuple[str, ...] = ()
    adapter: tuple[str, ...] = ()
    adr: bool = False  # In phase 1 the ranges widen with success, and not with time.
    critic: tuple[str, ...] = WHOLE  # It is never deployed, so it may see the whole state.
    infers: tuple[str, ...] = ()  # Groups of the actor's that the adapter estimates beside z.

    def on_hardware(self) -> Method:
        """With a real robot's two groups: the limiter's state, and hidden latency and drives."""
        return self._replace(
            actor=(*self.actor, "command"),
            encoder=self.encoder and (*self.encoder, "hardware"),
            adapter=self.adapter and (*self.adapter, "command"),
            critic=(*self.critic, *EXTRA),
        )

    @property
    def teacher(self) -> Method:
        """What phase 1 depends on."""
        return self._replace(adapter=(), infers=())

    def sees_depth(self, latent: str) -> bool:
        """Whether acting on the z that `latent` names needs the camera."""
        return "depth" in self.actor + self.adapter * (latent in ("estimated", "shuffled"))

    @property
    def default_latent(self) -> str:
        """Where z comes from when the method is evaluated."""
        return "estimated" if self.adapter else "true"


METHODS = {
    "rma2": Method(_STATE, ("privileged", "identity"), (*_STATE, "depth")),
    "no_va": Method(_STATE, ("privileged", "identity"), _STATE),
    "no_oe": Method(_STATE, ("privileged",), (*_STATE, "depth")),
    "oracle": Method(_STATE, ("privileged", "identity")),
    "dr": Method(_STATE),
    "dr_vision": Method(("agent", "goal", "depth")),
    "adr": Method(_STATE, adr=True),
    "rma2_vision": Method(
        _STATE, ("privileged", "identity"), ("agent", "goal", "depth"), infers=("object",)
    ),
}
