"""The search page in real browsers. As a package, these tests share one server and one browser."""
