"""The executor that compiles a kernel to vector code for the host's CPU."""
