"""From environments to batches: collectors, actors, and the pool that schedules them."""
