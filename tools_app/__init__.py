"""Tool definitions and the executor that runs them. Tool authors import from `tools_app.kit`."""
