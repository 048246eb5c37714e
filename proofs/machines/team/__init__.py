"""The machines that a team runs on its own policy, proposer or store."""
