"""The command line. It parses and prints; each command calls one function of the library."""
