"""The deployed policy, alone and as an export."""
