"""One module for each wire API.

A module decodes its request to a `Task`, implements `service.ResponseEncoder`, and has a `create_router`
function, which `app.create_app` calls.
"""
