"""Support for tests that send SIGINT to the command."""

# A background job inherits an ignored SIGINT, and Python then does not install its default handler.
INTERRUPTIBLE_PYTHON_ARGUMENTS = [
    "-c",
    "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
    " runpy.run_module('antmoot', run_name='__main__')",
]
"""Interpreter arguments that are equivalent to `-m antmoot`, with the default SIGINT handler installed."""
