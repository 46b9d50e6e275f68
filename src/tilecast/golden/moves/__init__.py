"""Where the values of a dump came from, given only its golden."""
