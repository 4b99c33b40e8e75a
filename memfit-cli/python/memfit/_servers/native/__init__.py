"""Stops the clients that do not send through Python, or whose answers cannot be made up."""
