"""The trained agents in models/: their cards, and `python -m parlzoo.zoo`, with which developers add one."""
