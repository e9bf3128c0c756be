"""The settings of self-play."""

from rma2_jax.settings import SHARES, Settings, setting


class SelfPlayConfig(Settings):
    """Self-play, with --goals=self_play."""

    alice_steps: int = setting(30, "The length of Alice's turn.", (2, 500))
    goals_per_episode: int = setting(5, "The most goals in a game.", (1, 100))
    past_opponents: float = setting(
        0.2, "Share of games with a past Bob, and again with a past Alice.", (0, 0.5)
    )
    abc_weight: float = setting(0.5, "Weight of Bob's cloning of Alice; 0 for none.", (0, 100))
    abc_clip: float = setting(0.2, "The clip of that cloning; 0 for plain cloning.", (0, 10))
    demonstrations: str = setting("failed", "The goals that Bob clones.", of=("failed", "all"))
    alice_epochs: int = setting(2, "Alice's passes over each batch of turns.", (1, 100))
    alice_discount: float = setting(0.995, "Alice's discount, gamma.", (0, 1))
    alice_lambda: float = setting(0.95, "Alice's lambda, for advantages.", (0, 1))
    alice_entropy_weight: float = setting(0.01, "Weight of Alice's entropy bonus.", SHARES)
