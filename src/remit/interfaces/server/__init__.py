"""The server that puts the API, MCP, the gateway and the dashboard together."""
