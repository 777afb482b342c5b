from tests.support.tiny_model import tiny  # noqa: F401
