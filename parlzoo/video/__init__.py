"""Records an episode as a GIF or an MP4, with the policy, the value and the memory beside it."""
