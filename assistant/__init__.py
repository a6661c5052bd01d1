"""The deployed agent: MCP server, memory and skills. Internal."""
