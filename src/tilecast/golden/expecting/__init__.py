"""`expect`: a verdict on any kernel, from the user's own golden."""
