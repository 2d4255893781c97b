"""From YAML text to typed components, with diagnostics; and the JSON Schema of the same."""
