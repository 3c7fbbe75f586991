"""The HTTP server: the API, and what it shares with MCP and the dashboard."""
