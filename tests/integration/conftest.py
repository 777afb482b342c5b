"""The integration tests use a remote server, so they share the fixtures of the remote backend."""

from tests.backends.remote.conftest import assert_no_leaks, shorten_backoff  # noqa: F401
