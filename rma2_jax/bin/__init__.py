"""The binaries: flags in, one library call out."""
