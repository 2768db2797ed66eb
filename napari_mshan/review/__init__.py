"""What leaves the viewer: pictures and reports of a result."""
