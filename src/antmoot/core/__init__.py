"""The types that every other layer builds on: ports, the run, its budget, trace and result."""
