"""Where the elements of an array lie among the words of a file or of device memory."""
