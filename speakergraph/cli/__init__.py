"""Argument parsing and printing. Heavy imports wait inside each command, so that help is quick."""
