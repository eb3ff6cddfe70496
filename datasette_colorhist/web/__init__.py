"""The search page, the JSON API and what the plugin adds to the rest of Datasette."""
