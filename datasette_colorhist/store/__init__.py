"""Our tables and their migrations. The only package that knows the schema."""
