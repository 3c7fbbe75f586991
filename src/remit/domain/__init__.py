"""Rules that need no I/O: states, money, grants, plans and reputation."""
