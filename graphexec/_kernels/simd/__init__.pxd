"""The vector vocabulary, its spelling for each instruction set, and the elementary functions written in it."""
