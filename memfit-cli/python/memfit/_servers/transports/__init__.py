"""Shows each request of an HTTP client to the policy, before any of it is sent."""
