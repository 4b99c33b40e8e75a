"""Shows each request of an HTTP client to the rule, before any of it is sent."""
