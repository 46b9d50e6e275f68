"""`verify`: comparing a dump with its golden."""
