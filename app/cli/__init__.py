"""The command-line interface.

Commands import their dependencies when they run, so that `--help` is fast.

main          the entry point, which registers the commands
commands      the command functions
options       options that several commands share
goal_options  the goal options of `recommend`
output        terminal output and plots
"""
