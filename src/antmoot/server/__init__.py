"""The HTTP server. `api` decodes a request to a `Task`, and `pipeline` turns the `Task` into an `Output`."""
