"""Generated data: objects, rooms, bodies and rendered views."""
