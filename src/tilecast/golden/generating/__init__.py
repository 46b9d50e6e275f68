"""`generate`: a test case of hard inputs and their golden."""
