"""Stock ManiSkill2, which runs under an interpreter of its own."""
